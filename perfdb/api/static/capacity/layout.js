// Which of a call's fields the form shows first. The server declares the fields, their titles and their defaults.

import { PASTED_FIELDS } from "./checkpoint.js";
import { isLimit } from "./limits.js";

export const PRICE = "price."; // before a GPU's name
export const CLIENTS = "clients."; // before a result's number

export const VIEWS = {
  plan: {
    text: "What should I deploy?",
    deployment: [],
    search: ["max_gpus", "mode", "headroom", "spare_replicas", "gpus", "target"],
  },
  simulate: { text: "How would my deployment do?", deployment: ["replicas", "tp_size"], search: [] },
  estimate: { text: "Where does a replica's time go?", deployment: ["batch_size", "tp_size"], search: [] },
  calibrate: { text: "Calibrate it to my benchmarks", deployment: ["replicas", "tp_size"], search: [] },
};

const LENGTHS = ["isl", "osl"];
export const ARRIVALS = ["requests_per_s", "sessions_per_s", "concurrency", "rate_multiplier"];
const TURNS = ["turns", "turn_isl", "delay_s"];
// The fields that each kind of load shows, those that it has no use for, and those without which it would be another kind.
export const LOADS = {
  rate: {
    text: "A rate of requests",
    first: [...LENGTHS, "requests_per_s"],
    unused: ["sessions_per_s", ...TURNS],
    needs: ["requests_per_s"],
  },
  clients: {
    text: "A number of clients",
    first: [...LENGTHS, "concurrency"],
    unused: ["requests_per_s", "sessions_per_s", "burstiness", ...TURNS],
    needs: ["concurrency"],
  },
  sessions: {
    text: "A rate of new sessions",
    first: [...LENGTHS, ...TURNS, "prefix_len", "sessions_per_s"],
    unused: ["requests_per_s", "concurrency"],
    needs: ["turns", "sessions_per_s"],
  },
  users: {
    text: "A number of users in sessions",
    first: [...LENGTHS, ...TURNS, "prefix_len", "concurrency"],
    unused: ["requests_per_s", "sessions_per_s", "burstiness"],
    needs: ["turns", "concurrency"],
  },
  trace: { text: "A trace of my own", first: ["rate_multiplier"], unused: [] },
  full: {
    text: "As much as a GPU can take",
    first: LENGTHS,
    unused: [...ARRIVALS, "num_requests", "burstiness", "prefix_len", "num_prefixes", ...TURNS],
    onlyFor: "plan",
  },
};

export const TYPES = ["gemm_dtype", "kv_cache_dtype"];
const OWN_CONTROLS = ["model", "device", "framework", "price_per_gpu_hour", "requests", "results", "borrow"];
const NOT_OFFERED = ["record_steps", "is_live", "client_limited"];
const ENGINE = ["engine_version", "max_model_len"];
const OF_SHARED_PROMPTS = ["router", "host_cache_gib"]; // which matter most where prompts come back

export const loadsOf = (viewName) =>
  Object.keys(LOADS).filter((name) => (LOADS[name].onlyFor ?? viewName) === viewName);

/** `fields` are the call's. `first` are the names in the form's sections, and `more` those folded away. */
export function layoutOf(state, catalog) {
  const fields = catalog.capacity.forms[state.view];
  const hasLoad = "requests" in fields;
  const hasResults = "results" in fields;
  const without = hasResults ? { first: ["name"], unused: ["calibration"] } : { first: LENGTHS, unused: [] };
  const { first: load, unused, needs = [] } = hasLoad ? LOADS[state.load] : without;
  const otherLoads = hasLoad && state.load === "trace" ? "synthetic" : "trace";
  const { search } = VIEWS[state.view];
  const mayBeCalibrated = !hasResults && (catalog.capacity.calibrations.length > 0 || state.calibration);
  const ofLoad = hasLoad && (state.load === "trace" || load.includes("turns")) ? OF_SHARED_PROMPTS : [];
  const deployment = [...VIEWS[state.view].deployment, ...ofLoad, ...ENGINE].filter((name) => name in fields);
  const calibration = mayBeCalibrated ? ["calibration"] : [];
  const first = [...TYPES, ...load, ...deployment, ...search, ...calibration];
  const notMore = [...OWN_CONTROLS, ...NOT_OFFERED, ...first, ...unused];
  const more = Object.keys(fields).filter(
    (name) => !notMore.includes(name) && !isLimit(name) && fields[name].only_for !== otherLoads,
  );
  const hasPrices = "price_per_gpu_hour" in fields;
  const isPlan = state.view === "plan";
  // The form hides these while a fleet's highest rate is sought, and the link keeps them for when it is not.
  const searched = isPlan && state.gpus?.trim() ? [...ARRIVALS, "max_gpus"] : [];
  const takes = (name) =>
    ["view", "model", "device", "framework", "borrow", ...first, ...more].includes(name) ||
    ("config" in state && PASTED_FIELDS.includes(name)) ||
    (hasLoad && (name === "load" || isLimit(name) || (name === "trace" && state.load === "trace"))) ||
    (hasResults && (name === "results" || name.startsWith(CLIENTS))) ||
    (hasPrices && name.startsWith(PRICE)) ||
    (isPlan && name === "option");
  const form = { load, deployment, search, calibration, more, needs: [...needs, ...LENGTHS, "name"] };
  return { fields, hasLoad, hasResults, isPlan, searched, first, takes, ...form };
}
