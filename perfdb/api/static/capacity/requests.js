// From the capacity view's state to the API's calls.

import { isOn } from "../lib/controls.js";
import { filtered, listOf, only, stated, without } from "../lib/links.js";
import { address, curl, quoted, Refusal } from "../lib/server.js";
import { CLIENTS, layoutOf, LOADS, PRICE } from "./layout.js";
import { isLimit, refusePercentiles } from "./limits.js";
import { devicesOf } from "./question.js";
import { namesOfResults } from "./uploads.js";

// Python writes Infinity into configs, as into Mamba's time_step_limit, though JSON has no such number.
const STRING_OR_NON_FINITE = /("(?:\\.|[^"\\])*")|-?Infinity|NaN/g;
const KEPT_REPLIES = 24;
const replies = new Map(); // so that coming back to the tab does not search again

/** All but the files. */
export function bodyOf(state, catalog) {
  const { fields, hasPrices } = layoutOf(state, catalog);
  const body = stated(filtered(state, (name) => name in fields || isLimit(name)));
  delete body.results; // the state has only their names
  if ("config" in state) body.model = parsed(state.config);
  if (!isOn(state.borrow)) delete body.borrow;
  const needed = LOADS[state.load]?.needs;
  if (needed && !(needed in body)) throw new Refusal(`Fill in "${fields[needed].title}" in the form.`);
  if (!hasPrices) return body;
  if (state.load === "full") refusePercentiles(body);
  const [device, framework] = [devicesOf(state, catalog), listOf(state.framework)];
  if (!device.length || !framework.length) throw new Refusal("Tick at least one GPU and one engine.");
  const prices = stated(Object.fromEntries(device.map((name) => [name, state[PRICE + name]])));
  return { ...body, device, framework, ...(Object.keys(prices).length > 0 && { price_per_gpu_hour: prices }) };
}

function parsed(config) {
  if (!config.trim()) throw new Refusal("Paste the model's config.json into the form.");
  let content;
  try {
    content = JSON.parse(config.trim().replace(STRING_OR_NON_FINITE, (_, string) => string ?? "null"));
  } catch (error) {
    throw new Refusal(`The pasted config is not valid JSON: ${error.message}`);
  }
  if (!config.trim().startsWith("{")) throw new Refusal("The pasted config must be a JSON object, in braces.");
  return content;
}

/** A plan has a front only for synthetic lengths and no percentile. This asks for one at the load's mean lengths. */
export function frontBodyOf(body, trace) {
  return {
    ...filtered(without(body, LOADS.full.unused), (name) => !isLimit(name)),
    ...only(trace ?? {}, ["isl", "osl"]),
  };
}

export async function call(ask, catalog, route, body, trace) {
  const key = JSON.stringify([route, body, trace?.id, catalog.revision, catalog.capacity.calibrations]);
  if (!replies.has(key)) replies.set(key, await ask(route, { body: { ...body, requests: trace?.requests } }));
  if (replies.size > KEPT_REPLIES) replies.delete(replies.keys().next().value);
  return replies.get(key);
}

/** Only perfdb's own command reads files. It has no flag for the clients of one result. */
export function commandOf({ state, catalog }) {
  let body;
  try {
    body = bodyOf(state, catalog);
  } catch (error) {
    if (error instanceof Refusal) return null;
    throw error;
  }
  const isFit = state.view === "calibrate";
  if (!isFit && state.load !== "trace") return curl(`v1/${state.view}`, { body });
  const results = namesOfResults(state.results);
  const hasClients = Object.keys(stated(state)).some((name) => name.startsWith(CLIENTS));
  if (isFit ? !results || hasClients : !state.trace) return null;
  const prices = Object.entries(body.price_per_gpu_hour ?? {}).map((pair) => pair.join("="));
  const flags = stated({
    ...body,
    ...("config" in state && { model: "config.json" }),
    price_per_gpu_hour: prices,
    requests: state.trace,
  });
  const words = Object.entries(flags).map(([name, value]) => `--${name.replaceAll("_", "-")}=${quoted(String(value))}`);
  if (isFit) words.push("--results", ...results.map((name) => quoted(name.replace(/^-/, "./-"))));
  return `perfdb --db ${quoted(address("."))} ${state.view} ${words.join(" ")}`;
}
