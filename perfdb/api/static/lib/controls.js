// The parts of a form. Each takes a field: its name in the API, a title in words, and perhaps a hint.

import { el } from "./dom.js";

function labelText({ name, title, apiName = name }) {
  return el(
    "span",
    { className: "label" },
    title,
    " ",
    apiName && apiName !== title.toLowerCase() && apiName !== title && el("code", {}, apiName),
  );
}

function labelled(field, control) {
  return el(
    "label",
    { key: field.key ?? field.name, className: "field" },
    labelText(field),
    control,
    field.hint && el("small", {}, field.hint),
  );
}

/** Text, and not a number: a browser would drop what it cannot read as one, where the server says what is wrong. */
export const bareBox = (name, value, props) =>
  el("input", { name, type: "text", value: value ?? "", spellcheck: false, inputMode: "decimal", ...props });

export const box = (field, value, props) => labelled(field, bareBox(field.name, value, props));

export const textArea = (field, value, props) =>
  labelled(field, el("textarea", { name: field.name, value, rows: 7, spellcheck: false, ...props }));

export const filePicker = (field, props) => labelled(field, el("input", { name: field.name, type: "file", ...props }));

/**
 * Options are values, or objects with a value, a text and perhaps a group.
 * A value that is none of them is added, so that the menu never shows another than the one in force.
 */
export function bareMenu(name, options, value = "", props = {}) {
  const listed = options
    .map((each) => (typeof each === "object" ? each : { value: each }))
    .map((each) => ({ ...each, value: String(each.value) }));
  if (!listed.some((each) => each.value === value))
    listed.unshift({ value, text: value ? `${value} (not available)` : "Choose…" });
  const option = (each) => el("option", { key: `=${each.value}`, value: each.value }, each.text ?? each.value);
  const groups = Map.groupBy(listed, (each) => each.group ?? "");
  const nodes = [...groups]
    .sort(([a], [b]) => Boolean(a) - Boolean(b))
    .map(([label, group]) => (label ? el("optgroup", { key: label, label }, group.map(option)) : group.map(option)));
  return el("select", { name, ...props, value }, nodes);
}

export const menu = (field, options, value) => labelled(field, bareMenu(field.name, options, value));

export function checkbox(name, value, checked, ...text) {
  return el(
    "label",
    { key: `${name}=${value}`, className: "check" },
    el("input", { name, type: "checkbox", value, checked }),
    el("span", {}, text),
  );
}

export const isOn = (value) => /^(true|1|yes|on)$/i.test(value ?? "");

export function toggle(field, value) {
  return el(
    "div",
    { key: field.name, className: "field" },
    checkbox(field.name, "true", isOn(value), labelText(field)),
    field.hint && el("small", {}, field.hint),
  );
}

export function group(field, className, ...controls) {
  return el(
    "fieldset",
    { key: field.key ?? field.name, className: "field" },
    el("legend", {}, labelText(field)),
    el("div", { className }, controls),
    field.hint && el("small", {}, field.hint),
  );
}

export const remark = (text) => el("div", { key: "remark", className: "field" }, el("small", {}, text));

export const section = (title, ...controls) =>
  el("fieldset", { key: title, className: "section" }, el("legend", {}, title), controls);

/** It starts open if any of its controls is set. */
export function folded(title, setCount, ...controls) {
  const summary = el("summary", {}, title, setCount > 0 && ` (${setCount} set)`);
  return el("details", { key: title, className: "section", open: setCount > 0 }, summary, controls);
}

export const BORROW = {
  name: "borrow",
  title: "Borrow from other GPUs",
  hint: "Estimates a GPU that has few rows or none",
};
