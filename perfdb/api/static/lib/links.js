// A link is #tab?name=value. A blank value is a box that was left empty.

import { linked } from "./packing.js";

export function linkTo(tab, state = {}) {
  const params = new URLSearchParams(Object.entries(state).map(([name, value]) => [name, linked(value)]));
  return `#${tab}?${params}`.replace(/\?$/, "");
}

/** A name that is repeated holds a list. */
export function readLink(url) {
  const [tab, query] = new URL(url).hash.slice(1).split(/\?(.*)/s);
  const params = new URLSearchParams(query);
  const values = [...params.keys()].map((name) => [name, [...new Set(params.getAll(name))].join(",")]);
  return { tab: tab.toLowerCase(), state: Object.fromEntries(values) };
}

export const filtered = (object, keep) =>
  Object.fromEntries(Object.entries(object).filter(([name, value]) => keep(name, value)));

export const only = (object, names) => filtered(object, (name) => names.includes(name));

export const without = (object, names) => filtered(object, (name) => !names.includes(name));

export const prefixed = (prefix, object) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [prefix + name, value]));

/** Without the blank values, which the API takes as omitted. */
export const stated = (object) => filtered(object, (_, value) => value != null && String(value).trim() !== "");

export const listOf = (text = "") =>
  text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);

/** The same value under each name. A change to null removes a name from the state. */
export const all = (names, value) => Object.fromEntries(names.map((name) => [name, value]));
