// The boxes of one shape.

import { box } from "../lib/controls.js";
import { titleAndHint } from "../lib/format.js";
import { only, stated, without } from "../lib/links.js";
import { keepOnly, opOf } from "./picker.js";

const LONGEST_VALUE = 60; // characters of a list that a sentence quotes

/** The sizes that a list of lengths or another size stands in for. */
const replacedSizes = (view) =>
  [...opOf(view).lists, ...opOf(view).alternatives].flatMap(({ name, replaces }) =>
    view.state[name]?.trim() ? replaces : [],
  );

/** What the API is asked: the state, without the sizes that are stood in for. */
export const shapeQuery = (view) => stated(without(view.state, replacedSizes(view)));

/** Without the sizes that are at their defaults. */
export function shapeText(view) {
  const { sizes, lists, alternatives } = opOf(view);
  const query = shapeQuery(view);
  const departing = [...sizes, ...alternatives, ...lists].filter(
    ({ name, default: usual }) => name in query && query[name] !== String(usual),
  );
  const shortened = (text) => (text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text);
  return departing.map(({ name }) => `${name}=${shortened(query[name])}`).join(", ");
}

/** Sizes that the link leaves out take their defaults. Those that have none start at a measured shape of `series`. */
export async function settleShape(view, ask, series, kept) {
  const { sizes, lists, alternatives } = opOf(view);
  const names = sizes.map(({ name }) => name);
  keepOnly(view, [...names, ...[...lists, ...alternatives].map(({ name }) => name), ...kept]);
  const absent = sizes.filter(({ name }) => !(name in view.state) && !replacedSizes(view).includes(name));
  const given = Object.fromEntries(
    Object.entries(only(view.state, names)).filter(([, value]) => /^[1-9]\d{0,8}$/.test(value)),
  );
  let example = {};
  if (absent.some((size) => size.default == null)) {
    example = await ask("explorer/shape", { params: { ...series, ...given } }).catch((error) => {
      if (error.code !== "not_found") throw error;
      return {}; // the series has only ragged rows
    });
  }
  const starts = absent.map((size) => [size.name, String(size.default ?? example[size.name] ?? "")]);
  view.suggest(Object.fromEntries(starts));
}

export function shapeBoxes(view) {
  const { sizes, lists, alternatives } = opOf(view);
  const replaced = replacedSizes(view);
  const sizeBox = ({ name, doc, default: usual }) => {
    const { title, hint } = titleAndHint(doc, name);
    const field = { name, title, hint: [hint, usual != null && `Default ${usual}`].filter(Boolean).join(". ") };
    if (replaced.includes(name)) return box(field, "", { disabled: true, placeholder: "follows from the others" });
    return box(field, view.state[name], { inputMode: "numeric", placeholder: usual ?? "" });
  };
  const listBox = ({ name, doc }) => {
    const { title, hint } = titleAndHint(doc, name);
    return box({ name, title, hint }, view.state[name], { inputMode: "text", placeholder: "such as 900,70,4000" });
  };
  return [
    ...sizes.map(sizeBox),
    ...alternatives.filter(({ name }) => name in view.state).map(sizeBox),
    ...lists.map(listBox),
  ];
}
