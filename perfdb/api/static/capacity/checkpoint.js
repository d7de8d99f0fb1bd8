// A model that is pasted as its config.json, and perhaps a file of its quantisation from beside that.

import { bareMenu, textArea } from "../lib/controls.js";
import { unpacked } from "../lib/packing.js";
import { Refusal } from "../lib/server.js";

export const PASTED = "pasted"; // in the menu of models
export const PASTED_FIELDS = ["config", "quant_config", "quant_file"];
// Python writes Infinity into configs, as into Mamba's time_step_limit, though JSON has no such number.
const STRING_OR_NON_FINITE = /("(?:\\.|[^"\\])*")|-?Infinity|NaN/g;
const SIDE_HINT =
  "Many of NVIDIA's FP8 and FP4 checkpoints state their types only there, and count as 16 bits without it.";

const sideFileOf = (state, catalog) => state.quant_file || catalog.capacity.side_files[0];

export function pastedControls(state, catalog) {
  const { side_files: files } = catalog.capacity;
  const file = sideFileOf(state, catalog);
  const side = { name: "quant_config", apiName: "", title: `Its ${file}, if it has one` };
  const options = files.map((value) => ({ value, text: value === file ? "Another file of its types…" : value }));
  return [
    textArea({ name: "config", apiName: "", title: "The checkpoint's config.json" }, state.config),
    textArea({ ...side, hint: file === files[0] && SIDE_HINT }, state.quant_config ?? "", { rows: 2 }),
    bareMenu("quant_file", options, file, {
      key: "quant_file",
      className: "quiet",
      ariaLabel: "The file of its types",
    }),
  ];
}

/** Returns the state with the texts that its link held compressed. */
export async function withConfigsUnpacked(view) {
  const state = { ...view.state };
  for (const name of PASTED_FIELDS.filter((each) => state[each])) {
    state[name] = await unpacked(state[name]).catch(() => {
      view.note(`This link was cut short, so its ${name} is lost.`);
      return "";
    });
    if (!state[name]) state.config = ""; // without its types it would be another model
  }
  return state;
}

/** Returns the calls' `model`. */
export function pastedModel(state, catalog) {
  if (!state.config.trim()) throw new Refusal("Paste the model's config.json into the form.");
  const config = parsed(state.config, "config");
  if (!state.quant_config?.trim()) return config;
  const file = sideFileOf(state, catalog);
  if (!catalog.capacity.side_files.includes(file)) throw new Refusal(`perfdb reads no ${file}. Choose another file.`);
  return { ...config, [file]: parsed(state.quant_config, file) };
}

function parsed(text, name) {
  let content;
  try {
    content = JSON.parse(text.trim().replace(STRING_OR_NON_FINITE, (_, string) => string ?? "null"));
  } catch (error) {
    throw new Refusal(`The pasted ${name} is not valid JSON: ${error.message}`);
  }
  if (!text.trim().startsWith("{")) throw new Refusal(`The pasted ${name} must be a JSON object, in braces.`);
  return content;
}
