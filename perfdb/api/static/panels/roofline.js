import { section } from "../lib/controls.js";
import { hint } from "../lib/parts.js";
import { editFigure, figureCard, figureOf, rowsLink, sizeMenus } from "../series/figures.js";
import { pick, seriesMenus, sharesSeries } from "../series/picker.js";

const EXPLANATION =
  "Each mark is a measured shape. The sloping line is what the memory's bandwidth allows, and the flat one what the arithmetic units allow.";

export default {
  title: "Roofline",
  order: 60,
  shares: sharesSeries,
  edit: editFigure,
  form: (view) => [
    section("Series", seriesMenus(view)),
    view.facts.figure && section("Only the rows with", sizeMenus(view, "Any")),
  ],
  async answer(view, ask) {
    const picked = await pick(view, ask);
    return figureCard(
      view,
      await figureOf(view, ask, "roofline", picked.fields, []),
      hint(EXPLANATION),
      rowsLink(picked),
    );
  },
};
