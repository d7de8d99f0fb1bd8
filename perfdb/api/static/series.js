// Picking a series, and the panel that shows one of the server's figures of it.

import { address, api, chart, choice, el, heading } from "./ui.js";

const COUNTS = ["rows", "trials", "unusable"];
const FIRST = ["op_name", "device", "framework"];
const ABSENT = "none";

/**
 * Narrow the series field by field. A field keeps the value in the link while some series has it.
 * Returns the chosen series' fields, the same under their names in the link, and a menu for each.
 */
export function pick(series, state, update, prefix = "") {
  if (!series.length) throw new Error("There are no rows yet. Add some with `perfdb import --bundled` or `perfdb collect`.");
  let left = series.toSorted((a, b) => b.rows - a.rows);
  const [fields, pinned, controls] = [{}, {}, []];
  const narrow = (name) => {
    const values = [...new Set(left.map((each) => each[name] ?? ABSENT))];
    const value = values.includes(state[prefix + name]) ? state[prefix + name] : values[0];
    left = left.filter((each) => (each[name] ?? ABSENT) === value);
    fields[name] = pinned[prefix + name] = value;
    // Another op has other sizes, and other sizes another view.
    const reset = name === "op_name" ? Object.fromEntries(Object.keys(state).map((key) => [key, null])) : {};
    const change = (changes) => update({ ...reset, ...changes });
    if (values.length > 1 || FIRST.includes(name)) controls.push(choice(prefix + name, values.sort(), value, change, name));
  };
  FIRST.forEach(narrow);
  const ofOp = series.filter((each) => each.op_name === fields.op_name);
  new Set(ofOp.flatMap(Object.keys).filter((name) => ![...COUNTS, ...FIRST].includes(name))).forEach(narrow);
  return { fields, pinned, controls, chosen: left[0] };
}

/** The op's description, and the values that the link gives to its sizes. */
export async function sizesOf(opName, state) {
  const op = (await api("v1/ops")).ops.find((each) => each.op_name === opName);
  return { op, given: Object.fromEntries(op.sizes.map(({ name }) => [name, state[name]])) };
}

/**
 * Ask for a figure, and make controls from what its `meta` says could be chosen.
 * `options` maps those of x, y, by and color that the figure takes to their labels.
 */
export async function figureView(kind, picked, { state, update }, options, more = {}) {
  const { given } = await sizesOf(picked.fields.op_name, state);
  const chosen = Object.fromEntries(Object.keys(options).map((name) => [name, state[name]]));
  for (const name of ["by", "y"]) if (chosen[name] === chosen.x) delete chosen[name];
  const view = { controls: [heading(picked.title ?? "Series"), ...picked.controls], pinned: picked.pinned };
  try {
    const figure = await api(`explorer/figures/${kind}`, { params: { ...picked.fields, ...given, ...chosen, ...more } });
    view.controls.push(heading("View"), ...sizeControls(figure.layout.meta, options, update));
    view.content = [chart(figure), rowsLink(picked)];
  } catch (error) {
    const reset = Object.fromEntries(Object.keys({ ...given, ...chosen }).map((name) => [name, null]));
    view.controls.push(el("button", { onclick: () => update(reset) }, "Reset the view"));
    view.content = [el("p", { className: "error", role: "alert" }, error.message)];
  }
  return view;
}

function sizeControls(meta, options, update) {
  const varying = Object.keys(meta.values).filter((name) => meta.values[name].length > 1 || [meta.x, meta.y].includes(name));
  const others = varying.filter((name) => name !== meta.x);
  const menus = { x: varying, y: others, by: [...others, "none"], color: meta.colors };
  // Pin the axes as drawn, or fixing one size would move another.
  const axes = Object.fromEntries(Object.keys(options).filter((name) => name !== "color").map((name) => [name, meta[name]]));
  const change = (changes) => update({ ...axes, ...changes });
  const held = varying.filter((name) => !Object.values(axes).includes(name));
  return [
    ...Object.entries(options).map(([name, label]) => choice(name, menus[name], meta[name], change, label)),
    ...held.map((name) => {
      const values = [...new Set([...meta.values[name], meta.held[name] ?? []].flat())].sort((a, b) => a - b);
      return choice(name, options.x ? values : [["", "all"], ...values], meta.held[name] ?? "", change);
    }),
  ];
}

function rowsLink({ fields, chosen, title = "Series" }) {
  const href = address("v1/measurements", { ...fields, format: "csv", limit: 100000 });
  const counts = `${chosen.rows.toLocaleString("en")} rows` + (chosen.trials ? ` and ${chosen.trials.toLocaleString("en")} trials` : "");
  return el("p", { className: "hint" }, `The ${title.toLowerCase()} has ${counts}. `, el("a", { href, download: "rows.csv" }, "Download the rows"));
}
