// The menus that pick a series. The server says what each may hold, and why a choice cannot be shown.

import { isOn, menu, remark } from "../lib/controls.js";
import { titleAndHint } from "../lib/format.js";
import { all, filtered, only, prefixed, stated, without } from "../lib/links.js";
import { Refusal } from "../lib/server.js";

const MOST_REMEDIES = 12;
const DETAILS = ["timing", "version", "kernel_source"];
const TIMINGS = {
  graph_cold: "CUDA graph, cold L2 cache",
  graph_warm: "CUDA graph, warm L2 cache",
  graph_chained: "CUDA graph, calls in a row",
  eager: "no graph",
  unknown: "not recorded",
};

const NO_OP = { sizes: [], lists: [], alternatives: [] };

/** The view's op, with the sizes of the series that was last picked. */
export function opOf({ catalog, state, facts }) {
  const op = catalog.ops[state.op_name] ?? NO_OP;
  return { ...op, sizes: facts.sizes ?? op.sizes };
}

const fieldsOfOp = (catalog, opName) => (catalog.ops[opName] ?? catalog).series_fields;

/** The names that may pick a series of the view's op. */
export const seriesNames = ({ catalog, state }) => fieldsOfOp(catalog, state.op_name);

/** The series fields of the state. Those of a second series have a prefix. */
export function seriesFields(view, prefix = "") {
  const names = seriesNames(view).filter((name) => prefix + name in view.state);
  return Object.fromEntries(names.map((name) => [name, view.state[prefix + name]]));
}

/** Settles the view's series, and returns the server's reply. `options` are those of its MenuQuery. */
export async function pick(view, ask, { prefix = "", given = {}, skipped = [], ...options } = {}) {
  const names = seriesNames(view).filter((name) => !skipped.includes(name));
  const changed = names.filter((name) => view.changed.has(prefix + name));
  const reply = await ask("explorer/menus", {
    body: { given: { ...only(seriesFields(view, prefix), names), ...given }, changed, skipped, ...options },
  });
  const picked = prefixed(prefix, without(reply.fields, Object.keys(given)));
  const others = without(
    view.state,
    names.map((name) => prefix + name),
  );
  view.facts[`${prefix}menus`] = reply.menus.filter(({ name }) => !(name in given));
  if (!prefix) view.facts.sizes = reply.sizes;
  changed.forEach((name) => view.changed.delete(prefix + name));
  reply.notes.forEach((text) => view.note(text));
  view.settle(prefix ? { ...others, ...picked } : { ...picked, ...others });
  if (!reply.problem) return reply;
  const { name, options: offered } = reply.menus.at(-1);
  const fitting = offered.filter((each) => each.fits);
  const remedies =
    fitting.length > MOST_REMEDIES
      ? []
      : fitting.map((each) => [optionText(name, each), changeOf(view, prefix + name, each.value)]);
  throw new Refusal(
    `${reply.problem} ${remedies.length ? "These have some:" : "Choose another from its menu."}`,
    remedies,
  );
}

/** Another op has other sizes and another view, so only the choice of series stays. */
export function changeOf(view, name, value) {
  if (name !== "op_name") return { [name]: value };
  delete view.facts.figure;
  delete view.facts.sizes;
  const kept = seriesNames(view).filter((each) => fieldsOfOp(view.catalog, value).includes(each));
  return { ...all(Object.keys(without(view.state, [...kept, "borrow"])), null), op_name: value };
}

function optionText(name, { value, is_withdrawn }) {
  return ((name === "timing" && TIMINGS[value]) || value) + (is_withdrawn ? " (withdrawn table)" : "");
}

/** A version, kernel or timing that has no rival takes no menu, and is only stated. */
export function seriesMenus(
  { state, facts, catalog },
  { prefix = "", automatic = [], hidden = [], blank = "Automatic, by the shape" } = {},
) {
  const menus = (facts[`${prefix}menus`] ?? []).filter(({ name }) => !hidden.includes(name));
  const isSole = ({ name, options }) =>
    DETAILS.includes(name) && options.length === 1 && options[0].value === state[prefix + name];
  const control = ({ name, title, options }) => {
    const value = state[prefix + name];
    const field = {
      name: prefix + name,
      apiName: name,
      title: titleAndHint(title, name).title,
      hint: name === "op_name" && catalog.ops[value]?.doc,
    };
    const lacking = isOn(state.borrow) && name === "device" ? "Borrowed only" : "Nothing stored for the choices above";
    const listed = options.map((each) => ({
      value: each.value,
      text: optionText(name, each),
      group: each.fits ? null : lacking,
    }));
    const mayBeOmitted = automatic.includes(name) && (options.length > 1 || !value);
    return menu(field, [...(mayBeOmitted ? [{ value: "", text: blank }] : []), ...listed], value);
  };
  const sole = menus
    .filter(isSole)
    .map(({ name, title, options }) => `${title}: ${optionText(name, { value: options[0].value })}`);
  return [...menus.filter((each) => !isSole(each)).map(control), ...(sole.length ? [remark(sole.join(" · "))] : [])];
}

// What links of other tabs hold, and a tab that has no use for it passes over.
const isOfAnotherTab = (name) => ["x", "y", "by", "color", "lines"].includes(name) || name.startsWith("candidate.");

/** Leaves out of the state what is neither a series field nor in `names`, and says so. */
export function keepOnly(view, names) {
  const isKept = (name) => names.includes(name) || seriesNames(view).includes(name);
  for (const name of Object.keys(stated(view.state)).filter((each) => !isKept(each) && !isOfAnotherTab(each))) {
    view.note(`This view takes no ${name}, so ${name}=${view.state[name]} is left out.`);
  }
  view.state = filtered(view.state, isKept);
}

/** For a panel's `shares`. A size with a default stays in its own tab, where it cannot be overlooked. */
export const sharesSeries = (catalog, opName) => ({ fields: fieldsOfOp(catalog, opName), sizes: [] });

export function sharesShape(catalog, opName) {
  const required = catalog.ops[opName]?.sizes.filter((size) => size.default == null) ?? [];
  return { fields: fieldsOfOp(catalog, opName), sizes: required.map(({ name }) => name) };
}
