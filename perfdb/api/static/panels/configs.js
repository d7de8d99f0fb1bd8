import { menu, section } from "../lib/controls.js";
import { axisMenu, captioned, editFigure, figureOf, sizeMenus } from "../series/figures.js";
import { heatmap } from "../series/heatmap.js";
import { pick, seriesMenus, seriesNames, sharesSeries } from "../series/picker.js";

const LAYER = { name: "layer", title: "Tuned layer", apiName: "" };

export default {
  title: "Best configs",
  order: 70,
  shares: sharesSeries,
  edit(view, name, value) {
    if (name === LAYER.name) return Object.fromEntries(new URLSearchParams(value));
    const changes = editFigure(view, name, value);
    if (!["device", "framework"].includes(name)) return changes;
    // A published table has other columns than trials do, and each kernel its own settings.
    const ofTheView = Object.keys(view.state).filter((each) => !seriesNames(view).includes(each));
    delete view.facts.figure;
    return { ...Object.fromEntries(ofTheView.map((each) => [each, null])), ...changes };
  },
  form(view) {
    const meta = view.facts.figure;
    if (meta?.layers) return layerForm(view, meta.layers);
    const shown = meta?.colors.map((value) => ({ value, text: value === "speedup" ? "Gain over the default" : value }));
    return [
      section("Trials or table", seriesMenus(view)),
      meta &&
        section(
          "View",
          menu({ name: "color", title: "Setting to show" }, shown, view.state.color ?? meta.color),
          axisMenu(view, "x", "Across"),
          axisMenu(view, "y", "Down"),
          sizeMenus(view, "Where there are most entries"),
        ),
    ];
  },
  async answer(view, ask) {
    const picked = await pick(view, ask, { of: "configs" });
    const figure = await figureOf(view, ask, "configs", picked.fields, ["x", "y", "color"]);
    return captioned(view, figure.layout.meta, heatmap(figure));
  },
};

/** A layer's types and sizes go together, so one menu sets them all. */
function layerForm(view, layers) {
  const names = Object.keys(layers[0].fields);
  const valueOf = (fields) => String(new URLSearchParams(names.map((name) => [name, fields[name]])));
  const options = layers.map(({ fields, text }) => ({ value: valueOf(fields), text }));
  const chosen = options.find(({ value }) => value === valueOf(view.state));
  return [section("Trials or table", seriesMenus(view, { hidden: names }), menu(LAYER, options, chosen?.value))];
}
