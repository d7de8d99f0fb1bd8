// What a tab shows when the user comes back to it: its own last question, with the latest choices that it shares.

import { only, without } from "./links.js";

export const panels = new Map(); // by their tabs' names, in order
const states = new Map();
let shared = {};

/** `panel.shares` names the series fields that go from tab to tab, and the sizes, if the user chose them. */
export function remember({ tab, panel, catalog, suggested, state: whole }) {
  const state = without(whole, [...suggested]);
  states.set(tab, state);
  if (!panel.shares || !catalog) return;
  const { fields, sizes } = panel.shares(catalog, state.op_name);
  const kept = state.op_name === shared.op_name ? shared : only(shared, ["device"]);
  shared = { ...without(kept, [...fields, ...suggested]), ...only(state, [...fields, ...sizes]) };
}

export function recall(tab, catalog) {
  const panel = panels.get(tab);
  const own = states.get(tab) ?? {};
  if (!panel.shares || !catalog) return own;
  const { fields, sizes } = panel.shares(catalog, shared.op_name);
  const ofThisOp = own.op_name === shared.op_name ? without(own, fields) : {};
  return { ...only(shared, fields), ...ofThisOp, ...only(shared, sizes) };
}
