// From the capacity view's state to the API's calls.

import { isOn } from "../lib/controls.js";
import { filtered, listOf, stated } from "../lib/links.js";
import { address, curl, quoted, Refusal } from "../lib/server.js";
import { pastedModel } from "./checkpoint.js";
import { CLIENTS, layoutOf, LOADS, PRICE } from "./layout.js";
import { isLimit, refusePercentiles } from "./limits.js";
import { devicesOf, pricedOf } from "./question.js";
import { namesOfResults } from "./uploads.js";

const LONGEST_BODY = 20_000; // characters; a command with more is no use to a reader, and soon none to a shell
const KEPT_REPLIES = 24;
const replies = new Map(); // so that coming back to the tab does not search again

/** All but the files. */
export function bodyOf(state, catalog) {
  const { fields, isPlan, searched } = layoutOf(state, catalog);
  const body = stated(filtered(state, (name) => (name in fields && !searched.includes(name)) || isLimit(name)));
  delete body.results; // the state has only their names
  if ("config" in state) body.model = pastedModel(state, catalog);
  if (!isOn(state.borrow)) delete body.borrow;
  const missing = LOADS[state.load]?.needs?.find((name) => !(name in body) && !searched.includes(name));
  if (missing) throw new Refusal(`Fill in "${fields[missing].title}" in the form.`);
  const prices = stated(Object.fromEntries(pricedOf(state, catalog).map((name) => [name, state[PRICE + name]])));
  if (Object.keys(prices).length) body.price_per_gpu_hour = prices;
  if (!isPlan) return body;
  if (state.load === "full") refusePercentiles(body);
  const [device, framework] = [devicesOf(state, catalog), listOf(state.framework)];
  if (!device.length || !framework.length) throw new Refusal("Tick at least one GPU and one engine.");
  return { ...body, device, framework };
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
  const hasFiles = isFit || state.load === "trace" || JSON.stringify(body).length > LONGEST_BODY;
  if (!hasFiles) return curl(`v1/${state.view}`, { body });
  const results = namesOfResults(state.results);
  const hasClients = Object.keys(stated(state)).some((name) => name.startsWith(CLIENTS));
  if (isFit ? !results || hasClients : state.load === "trace" && !state.trace) return null;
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
