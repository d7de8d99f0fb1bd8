// Limits on latency. Each is a field such as max_ttft_ms, on the mean, or max_ttft_p99_ms.

import { bareBox, bareMenu, group } from "../lib/controls.js";
import { filtered } from "../lib/links.js";
import { Refusal } from "../lib/server.js";

const LIMIT = /^max_(?<latency>ttft|tpot|itl|e2e)(?:_(?<statistic>p[\d._]*\d))?_ms$/;
const LATENCIES = ["ttft", "tpot", "itl", "e2e"];
const STATISTICS = ["p99", "p90", "p50", "p95", "p99_9", ""]; // in the order that further limits take them
const MENU = "statistic."; // before a limit's name, the name of its menu
const ADD = "add_limit";

const nameOf = (latency, statistic) => `max_${latency}${statistic && `_${statistic}`}_ms`;
const inWords = (statistic) => statistic.replace("_", ".") || "mean";

export const isLimit = (name) => LIMIT.test(name);

export const limitsIn = (state) => filtered(state, isLimit);

/** Those on one latency, or on any. */
export function limitsOf(state, latency) {
  const parsed = Object.entries(limitsIn(state)).map(([name, value]) => {
    const { latency, statistic = "" } = name.match(LIMIT).groups;
    return { name, value, latency, statistic, text: inWords(statistic) };
  });
  return parsed.filter((each) => each.latency === (latency ?? each.latency));
}

/** So that the form always has a row for TTFT and one for TPOT. */
export function withBlankLimits(state) {
  const blank = ["ttft", "tpot"]
    .filter((latency) => !limitsOf(state, latency).length)
    .map((latency) => [nameOf(latency, STATISTICS[0]), ""]);
  return { ...state, ...Object.fromEntries(blank) };
}

/** The state after an edit of one of the limits' menus, or null if `name` is none of those. */
export function withLimitEdited(state, name, value) {
  if (name === ADD) {
    const unused = STATISTICS.map((statistic) => nameOf(value, statistic)).find((each) => !(each in state));
    return value && unused ? { ...state, [unused]: "" } : state;
  }
  if (!name.startsWith(MENU)) return null;
  const old = name.slice(MENU.length);
  const renamed = nameOf(old.match(LIMIT).groups.latency, value);
  return Object.fromEntries(Object.entries(state).map(([each, text]) => [each === old ? renamed : each, text]));
}

/** At full load a plan has only means. */
export function refusePercentiles(query) {
  const given = limitsOf(query).filter(({ statistic }) => statistic);
  const changes = given.flatMap(({ name, latency, value }) => [
    [name, null],
    [nameOf(latency, ""), value],
  ]);
  const remedy = ["Put these limits on the means", Object.fromEntries(changes)];
  if (given.length) throw new Refusal("A percentile needs a rate, clients or a trace.", [remedy]);
}

export function limitRows(state, fields) {
  const titleOf = (latency) => fields[nameOf(latency, "")].title;
  const row = ({ name, value, latency, statistic }, place) => {
    const free = [...new Set([...STATISTICS, statistic])].filter(
      (each) => each === statistic || !(nameOf(latency, each) in state),
    );
    const options = free.sort().map((each) => ({ value: each, text: inWords(each) }));
    const title = titleOf(latency);
    return group(
      { key: `${latency} ${place}`, name, title },
      "pair",
      bareMenu(MENU + name, options, statistic, { ariaLabel: `${title}: which requests` }),
      bareBox(name, value, { placeholder: "no limit", ariaLabel: `${title}: the limit` }),
    );
  };
  const more = [
    { value: "", text: "Add another limit…" },
    ...LATENCIES.map((value) => ({ value, text: titleOf(value) })),
  ];
  return [
    LATENCIES.map((latency) => limitsOf(state, latency).map(row)),
    bareMenu(ADD, more, "", { key: ADD, className: "quiet", ariaLabel: "Add another limit" }),
  ];
}
