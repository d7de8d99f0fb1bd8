// The capacity view's state: reading it from a link, filling in its defaults, and editing it.

import { all, filtered, listOf, only, stated, without } from "../lib/links.js";
import { PASTED, PASTED_FIELDS, withConfigsUnpacked } from "./checkpoint.js";
import { ARRIVALS, CLIENTS, layoutOf, loadsOf, PRICE, TYPES, VIEWS } from "./layout.js";
import { isLimit, limitsIn, withBlankLimits, withLimitEdited } from "./limits.js";
import { keepResults, keepTrace } from "./uploads.js";

const USUAL = { model: "meta-llama/Llama-3.1-8B", device: "H100", framework: "vllm" };
const STARTS = {
  isl: "2000",
  osl: "500",
  requests_per_s: "10",
  sessions_per_s: "1",
  turns: "8",
  turn_isl: "300",
  delay_s: "20",
  concurrency: "64",
  rate_multiplier: "1",
  batch_size: "16",
  tp_size: "1",
};
const LIMITS = { max_ttft_p99_ms: "1000", max_tpot_p90_ms: "30" };
// The first explorer's links have no `load`, and leave these out unless they were changed.
const LIMITS_OF_OLD_LINKS = { max_ttft_ms: "1000", max_tpot_ms: "30" };

/** A GPU's name may itself hold a comma. */
export const devicesOf = (state, catalog) =>
  Object.hasOwn(catalog.capacity.platforms, state.device) ? [state.device] : listOf(state.device);

/** Returns the GPUs that a cost counts. */
export const pricedOf = (state, catalog) => [
  ...new Set([...devicesOf(state, catalog), ...listOf(state.prefill_device)]),
];

/** The link's state in the usual spellings, and with all that it left to defaults. */
export async function readQuestion(view, ask) {
  const { catalog } = view;
  let state = await respelt(await withConfigsUnpacked(view), catalog, ask);
  if (state.config?.trim()) delete state.model;
  else if (state.model) delete state.config;
  if (
    !("load" in state) &&
    Object.keys(view.state).length &&
    Object.keys(limitsIn(state)).every((name) => name in LIMITS_OF_OLD_LINKS)
  ) {
    state = { ...LIMITS_OF_OLD_LINKS, ...state };
  }
  state.view = known(view, "view", state.view, Object.keys(VIEWS), "plan");
  state.load = known(view, "load", state.load, loadsOf(state.view), impliedLoad(state));
  const whole = completed(state, catalog);
  for (const name of Object.keys(stated(only(state, Object.keys(view.state)))).filter((each) => !(each in whole))) {
    view.note(`This question takes no ${name}, so ${name}=${state[name]} is left out.`);
  }
  return whole;
}

function known(view, name, value, choices, usual) {
  if (value && !choices.includes(value)) view.note(`There is no ${name} "${value}" here, so this shows "${usual}".`);
  return choices.includes(value) ? value : usual;
}

function impliedLoad(state) {
  if (state.trace) return "trace";
  if (state.turns || state.sessions_per_s) return state.concurrency ? "users" : "sessions";
  if (state.concurrency && !state.requests_per_s) return "clients";
  return state.requests_per_s === "" && state.view === "plan" ? "full" : "rate";
}

async function respelt(state, catalog, ask) {
  const prices = listOf(state.price_per_gpu_hour).map((pair) => pair.split(/=(?=[^=]*$)/));
  const byDevice = [
    ...prices.filter((pair) => pair.length > 1),
    ...Object.entries(state)
      .filter(([name]) => name.startsWith(PRICE))
      .map(([name, price]) => [name.slice(PRICE.length), price]),
  ];
  const devices = state.device ? devicesOf(state, catalog) : [USUAL.device];
  const lists = ["framework", "prefill_device", "moe_dtype", ...TYPES].map((name) => [name, listOf(state[name])]);
  const body = {
    ...Object.fromEntries(lists),
    model: state.model ? [state.model] : [],
    device: [...devices, ...byDevice.map(([name]) => name)],
  };
  const { device: spelt, ...others } = await ask("explorer/spellings", { body });

  const chosen = [...new Set(spelt.slice(0, devices.length))];
  const stored = Object.keys(catalog.capacity.platforms);
  const device = state.device || stored.includes(chosen[0]) || !stored.length ? chosen : stored.slice(0, 1);
  const forAll =
    state.price_per_gpu_hour && !state.price_per_gpu_hour.includes("=")
      ? all(
          [...device, ...others.prefill_device].map((name) => PRICE + name),
          state.price_per_gpu_hour,
        )
      : {};
  return {
    ...filtered(state, (name) => name !== "price_per_gpu_hour" && !name.startsWith(PRICE)),
    ...stated(
      Object.fromEntries(Object.entries(others).map(([name, values]) => [name, [...new Set(values)].join(",")])),
    ),
    device: device.join(","),
    ...forAll,
    ...Object.fromEntries(byDevice.map(([, price], place) => [PRICE + spelt[devices.length + place], price])),
  };
}

/**
 * With only the fields that its view takes. A first field that it lacks has its `last` value, or else its default.
 * One under More settings has the value that it last had there.
 */
function completed(state, catalog, { last = {}, lastMore = {} } = {}) {
  const { fields, first, more, hasLoad, takes } = layoutOf(state, catalog);
  const { platforms } = catalog.capacity;
  const engines = Object.keys(platforms[devicesOf(state, catalog)[0]] ?? Object.values(platforms)[0] ?? {});
  const framework = engines.includes(USUAL.framework) ? USUAL.framework : (engines[0] ?? USUAL.framework);
  const starts = Object.fromEntries(
    first.map((name) => [name, last[name] ?? STARTS[name] ?? String(fields[name].default ?? "")]),
  );
  const limits = [state, last, LIMITS].map(limitsIn).find((some) => Object.keys(some).length);
  const model = "config" in state ? {} : { model: USUAL.model };
  const prices = filtered(last, (name) => name.startsWith(PRICE));
  const whole = {
    view: state.view,
    ...model,
    device: "",
    framework,
    ...starts,
    ...prices,
    ...only(last, ["trace", "results"]),
    ...only(lastMore, more),
    ...state,
    ...limits,
  };
  return filtered(hasLoad ? withBlankLimits(whole) : whole, takes);
}

/** For the panel's `edit`. */
export function editQuestion(view, name, value) {
  const old = without(view.state, ["option"]);
  view.facts.last = {
    ...filtered(view.facts.last ?? {}, (each) => !isLimit(each) || !Object.keys(limitsIn(old)).length),
    ...old,
  };
  view.facts.lastMore = { ...view.facts.lastMore, ...only(old, layoutOf(old, view.catalog).more) };
  delete view.facts.used;
  view.state = withLimitEdited(old, name, value) ?? edited(view, old, name, value);
  delete view.facts.chosen;
  return {};
}

function edited(view, old, name, value) {
  const { catalog, facts } = view;
  if (name === "model")
    return value === PASTED
      ? { ...without(old, ["model"]), config: "", ...only(facts.last, PASTED_FIELDS) }
      : { ...without(old, PASTED_FIELDS), model: value };
  if (name === "trace") return value.length ? { ...old, trace: keepTrace(value) } : old;
  if (name === "results")
    return value.length ? { ...filtered(old, (each) => !each.startsWith(CLIENTS)), results: keepResults(value) } : old;
  if (name === "load") return completed({ ...without(old, ARRIVALS), load: value }, catalog, facts);
  if (name !== "view") return { ...old, [name]: value };

  const load = loadsOf(value).includes(facts.last.load) ? facts.last.load : "rate";
  const asked = { ...old, view: value, load };
  if (value === "plan") return completed(toPlan(asked, facts), catalog, facts);
  return old.view === "plan" ? fromPlan(old, asked, view) : completed(asked, catalog, facts);
}

/** Returns the question about the deployment that the plan shows. With none, each list gives way to its first value. */
function fromPlan(plan, asked, { catalog, facts }) {
  const { chosen } = facts;
  const lists = Object.entries(filtered(plan, (name) => catalog.capacity.forms.plan[name]?.takes_list));
  const firsts = Object.fromEntries(lists.map(([name, values]) => [name, listOf(values)[0] ?? ""]));
  firsts.device = devicesOf(plan, catalog)[0] ?? "";
  // An earlier deployment's settings are no part of this one.
  const last = filtered(facts.last, (name) => name.startsWith(PRICE) || ["isl", "osl", "results"].includes(name));
  const kept = { ...only(asked, ["view", "trace", ...PASTED_FIELDS]), ...limitsIn(plan) };
  const state = chosen
    ? completed({ ...kept, ...chosen }, catalog, { last })
    : completed({ ...asked, ...firsts, tp_size: firsts.tp_size || plan.tp_size || STARTS.tp_size }, catalog, facts);
  facts.carried = { plan, values: filtered(state, (name, value) => name !== "view" && value !== plan[name]) };
  return state;
}

/** A plan keeps to the values that it is given, so it gets back its own for those that the user has not changed since. */
function toPlan(asked, facts) {
  const { plan = {}, values = {} } = facts.carried ?? {};
  const untouched = Object.keys(values).filter((name) => (asked[name] ?? values[name]) === values[name]);
  facts.lastMore = without(facts.lastMore, untouched);
  return { ...without(asked, ["tp_size", ...untouched]), ...only(plan, ["tp_size", ...untouched]) };
}
