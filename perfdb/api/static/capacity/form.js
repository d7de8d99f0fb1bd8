// The capacity view's form.

import {
  bareBox,
  BORROW,
  box,
  checkbox,
  filePicker,
  folded,
  group,
  isOn,
  menu,
  remark,
  section,
  toggle,
} from "../lib/controls.js";
import { el } from "../lib/dom.js";
import { inWords } from "../lib/format.js";
import { listOf, only, stated } from "../lib/links.js";
import { PASTED, pastedControls } from "./checkpoint.js";
import { CLIENTS, layoutOf, LOADS, loadsOf, PRICE, TYPES, VIEWS } from "./layout.js";
import { limitRows } from "./limits.js";
import { devicesOf, pricedOf } from "./question.js";
import { runsRead, traceHint } from "./uploads.js";

const SWITCH = [
  { value: "true", text: "on" },
  { value: "false", text: "off" },
];
const RESULTS_HINT =
  "Files of perfdb bench, vllm bench serve, SGLang, GuideLLM, AIPerf or inference-perf; or logs with ttft_ms and tpot_ms";
const LIST_HINT = "The plan keeps to one value, and compares several that have commas between them.";
const PRICE_HINT = "The price of one GPU for an hour. With none, the fewest GPUs win.";

/** Blank fields then say what the answer took them to be, until the next edit. */
export function showDefaults(view, deployment) {
  view.facts.used = deployment;
  view.settle();
}

export function capacityForm(view) {
  const { state, catalog } = view;
  const layout = layoutOf(state, catalog);
  const { fields, hasLoad, hasResults, isPlan, load, needs, deployment, search, calibration, more } = layout;
  const hintOf = ({ title, description }) => description !== title && description;
  const control = (name, hasHint) =>
    !layout.searched.includes(name) &&
    controlOf({ name, ...fields[name], hint: hasHint && hintOf(fields[name]), isNeeded: needs.includes(name) }, view);
  const paired = (names) =>
    el(
      "div",
      { key: "pairs", className: "pairs" },
      names.map((name) => control(name)),
    );
  const foldedGroup = (title) => {
    const names = more.filter((name) => fields[name].group === title);
    const setCount = Object.keys(stated(only(state, names))).length;
    const hasLists = names.some((name) => fields[name].takes_list);
    const controls = names.map((name) => control(name, true));
    return names.length > 0 && folded(title, setCount, hasLists && remark(LIST_HINT), controls);
  };
  const kinds = loadsOf(state.view).map((value) => ({ value, text: LOADS[value].text }));
  return [
    menu(
      { name: "view", apiName: "", title: "Question" },
      Object.entries(VIEWS).map(([value, { text }]) => ({ value, text })),
      state.view,
    ),
    section("Model", modelControls(state, catalog, fields), paired(TYPES)),
    section(
      hasLoad ? "Load" : hasResults ? "Results" : "Requests",
      hasResults && resultControls(state),
      hasLoad && menu({ name: "load", apiName: "", title: "Given as" }, kinds, state.load),
      state.load === "trace" &&
        filePicker({ name: "trace", apiName: "requests", title: fields.requests.title, hint: traceHint(state.trace) }),
      paired(load),
    ),
    hasLoad && section("Limits", limitRows(state, fields)),
    section(
      isPlan ? "Hardware to consider" : "Deployment",
      (isPlan ? severalPlatforms : onePlatform)(state, catalog, fields),
      paired([...search, ...deployment]),
      calibration.map((name) => control(name)),
      toggle(BORROW, state.borrow),
    ),
    catalog.capacity.groups.map(foldedGroup),
  ];
}

/** A log does not say that each of its requests waited for an earlier answer. */
function resultControls(state) {
  const clients = ({ name, is_log }, place) => {
    const field = { name: CLIENTS + (place + 1), apiName: "", title: `Clients of ${name}` };
    return is_log && box(field, state[field.name], { placeholder: "none: sent at its own times" });
  };
  return [
    filePicker(
      { name: "results", title: "Benchmark results", hint: state.results || RESULTS_HINT },
      { multiple: true },
    ),
    runsRead(state.results).map(clients),
  ];
}

/** A menu where the values are known, and else a box. A blank one says what its default is. */
function controlOf(field, { state, catalog, facts }) {
  const { name, type, default: usual } = field;
  const calibration = catalog.capacity.calibrations.map(({ name, model, device }) => ({
    value: name,
    text: `${name}: ${model.split("/").at(-1)} on ${device}`,
  }));
  const prefill_device = offered(state, catalog).devices.map(({ value }) => value);
  const stored = { ...catalog.capacity.options, calibration, prefill_device, version: versionsOf(state, catalog) };
  const options = type === "boolean" ? SWITCH : (field.options ?? stored[name]);
  const used = state[name]?.trim() ? null : facts.used?.[name];
  const usedText = SWITCH.find(({ value }) => value === String(used))?.text ?? used;
  const unknown = field.isNeeded ? "" : field.blank;
  const blank = usual != null ? `${usual} (default)` : used != null ? `${usedText} (auto)` : unknown;
  if (!options) {
    const inputMode = type === "string" || field.takes_list ? "text" : "decimal"; // a phone's digits have no comma
    return box(field, state[name], { placeholder: blank, inputMode });
  }
  const lists = field.takes_list && type !== "boolean" ? listsOf(state[name], options) : [];
  return menu(field, [{ value: "", text: blank }, ...options, ...lists], state[name]);
}

/** Once one of a menu's values is chosen, the menu offers to compare it with each of the others. */
function listsOf(value, options) {
  const chosen = listOf(value);
  const longer = options.filter((each) => !chosen.includes(each)).map((each) => [...chosen, each]);
  return [chosen, ...longer]
    .filter((list) => list.length > 1)
    .map((list) => ({ value: list.join(","), text: inWords(list), group: "Compare several" }));
}

function versionsOf(state, catalog) {
  const engines = devicesOf(state, catalog).map((device) => catalog.capacity.platforms[device] ?? {});
  return [
    ...new Set(engines.flatMap((versions) => listOf(state.framework).flatMap((engine) => versions[engine] ?? []))),
  ];
}

function modelControls(state, catalog, fields) {
  const builtIn = catalog.capacity.models.map((value) => ({
    value,
    text: value.split("/").at(-1),
    group: value.split("/")[0],
  }));
  const isPasted = "config" in state;
  return [
    menu(
      { name: "model", title: fields.model.title },
      [{ value: PASTED, text: "Paste a config.json…" }, ...builtIn],
      isPasted ? PASTED : state.model,
    ),
    isPasted && pastedControls(state, catalog),
  ];
}

/** Those with tables; with borrowing or a calibration, all that perfdb knows. Whatever the question names is among them. */
function offered(state, catalog) {
  const { platforms, known_devices, known_engines } = catalog.capacity;
  const chosen = devicesOf(state, catalog);
  const engines = (devices) => devices.flatMap((device) => Object.keys(platforms[device] ?? {}));
  const isCalibrated = state.view === "calibrate" || Boolean(state.calibration);
  const others = isCalibrated || isOn(state.borrow) ? known_devices : [];
  const devices = [...new Set([...Object.keys(platforms), ...others, ...chosen])];
  const withTables = engines(Object.keys(platforms));
  const frameworks = [...new Set([...withTables, ...(isCalibrated ? known_engines : []), ...listOf(state.framework)])];
  return {
    devices: devices.map((value) => ({ value, lacks: !Object.hasOwn(platforms, value) })),
    frameworks: frameworks.sort().map((value) => ({ value, lacks: !engines(chosen).includes(value) })),
  };
}

function onePlatform(state, catalog, fields) {
  const { devices, frameworks } = offered(state, catalog);
  const priced = "price_per_gpu_hour" in fields ? pricedOf(state, catalog) : [];
  const price = (device) => {
    const title = fields.price_per_gpu_hour.title + (priced.length > 1 ? `, ${device}` : "");
    return box({ name: PRICE + device, apiName: "price_per_gpu_hour", title }, state[PRICE + device], {
      placeholder: "none",
    });
  };
  const options = (some, group) => some.map(({ value, lacks }) => ({ value, group: lacks ? group : null }));
  return [
    menu({ name: "device", title: fields.device.title }, options(devices, "No tables of its own"), state.device),
    menu(
      { name: "framework", title: fields.framework.title },
      options(frameworks, "No tables on this GPU"),
      state.framework,
    ),
    priced.map(price),
  ];
}

function severalPlatforms(state, catalog, fields) {
  const { devices, frameworks } = offered(state, catalog);
  const tick = (name, chosen, { value, lacks }) =>
    checkbox(name, value, chosen.includes(value), value, lacks && el("small", {}, " no tables"));
  const chosen = devicesOf(state, catalog);
  const priced = (device) => {
    const props = { placeholder: "price", ariaLabel: `${fields.price_per_gpu_hour.title}, ${device.value}` };
    return el(
      "div",
      { key: device.value, className: "priced" },
      tick("device", chosen, device),
      pricedOf(state, catalog).includes(device.value) &&
        bareBox(PRICE + device.value, state[PRICE + device.value], props),
    );
  };
  return [
    group({ name: "device", title: "GPUs", hint: PRICE_HINT }, "rows", devices.map(priced)),
    group(
      { name: "framework", title: "Engines" },
      "chips",
      frameworks.map((each) => tick("framework", listOf(state.framework), each)),
    ),
  ];
}
