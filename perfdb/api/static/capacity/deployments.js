// The parts that show a plan's deployments. The server puts each into `words`, as it does for the report.

import { el } from "../lib/dom.js";
import { money, number } from "../lib/format.js";
import { badge, button, intervalBar, table, tile, under } from "../lib/parts.js";

const LATENCIES = { TTFT: "first token", TPOT: "next token", ITL: "gap" };

/** How far to trust a deployment or a simulation. */
export const badgesOf = (evidence) => evidence.map(({ label, kind, meaning }) => badge(label, kind, meaning));

export const trustOf = ({ doubt, words }) => [
  doubt && badge("a guess", "warning", words.doubt),
  badgesOf(words.evidence),
];

export function latencyTile({ name, latency_ms: value, low_ms: low, high_ms: high, limit_ms: limit }) {
  const words = LATENCIES[name.split(" ").at(-1)];
  const range = `${number(low)} to ${number(high)}${limit ? `; limit ${number(limit, 6)}` : ""}`;
  return tile(
    words ? `${name}: ${words}` : name,
    number(value),
    "ms",
    intervalBar({ value, low, high, limit }),
    range,
    limit && high > limit && badge("could miss the limit", "warning"),
  );
}

export const servesTile = (requestsPerS, tokensPerSPerGpu) =>
  tile("Serves", number(requestsPerS), "requests / s", `${number(tokensPerSPerGpu)} output tokens / s a GPU`);

export const costTile = ({ cost_per_hour: cost, cost_per_million_tokens: tokenCost }) =>
  cost && tile("Cost", money(cost), "an hour", `${money(tokenCost)} / M output tokens`);

/** Each of `choices` is a deployment with its id. */
export function deploymentTable(label, choices, inspect) {
  const differs = (of) => new Set(choices.map(of)).size > 1;
  const names = [...new Set(choices.flatMap(({ latencies }) => latencies.map(({ name }) => name)))];
  const latency = (name) => (each) => {
    const found = each.latencies.find((statistic) => statistic.name === name);
    return found && [number(found.latency_ms), under(`${number(found.low_ms)} to ${number(found.high_ms)}`)];
  };
  const cost = (each) =>
    each.cost_per_hour && [
      el("b", {}, money(each.cost_per_hour)),
      under(`${money(each.cost_per_million_tokens)} / M tokens`),
    ];
  const rate = (each) => number(each.requests_per_s);
  const opener = ({ id, words }) =>
    Object.assign(
      button("Inspect", () => inspect(id)),
      { ariaLabel: `Inspect ${words.hardware}, ${words.replicas}, ${words.engine}` },
    );
  const lines = ["engine", "types", "router", "settings"].filter((line) => differs(({ words }) => words[line]));
  const name = ({ words }) => [
    el("b", {}, words.hardware),
    ["replicas", ...lines].map((line) => words[line] && under(words[line])),
  ];
  const columns = [
    ["Deployment", name, "name wide"],
    ["Cost an hour", cost, "figure"],
    differs(rate) && ["Requests / s", rate, "figure"],
    ...names.map((name) => [`${name}, ms`, latency(name), "figure"]),
    ["Output tokens / s a GPU", (each) => number(each.tokens_per_s_per_gpu), "figure"],
    ["Evidence", trustOf, "badges"],
    ["", opener, "action"],
  ];
  return table(label, columns, choices, "stacked");
}
