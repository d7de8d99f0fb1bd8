import { section } from "../lib/controls.js";
import { all, prefixed } from "../lib/links.js";
import { button, hint } from "../lib/parts.js";
import { Refusal } from "../lib/server.js";
import { axisMenu, editFigure, figureCard, figureOf, rowsLink, sizeMenus } from "../series/figures.js";
import { pick, seriesFields, seriesMenus, sharesShape } from "../series/picker.js";

const SECOND = "candidate.";
const EXPLANATION =
  "Above the red line at 1, the series that the lower chart names is the faster. Dots were measured; lines are modelled, and dotted beyond the measured shapes.";

export default {
  title: "Compare",
  order: 50,
  shares: sharesShape,
  edit: editFigure,
  form(view) {
    const second = seriesMenus(view, { prefix: SECOND });
    return [
      section("Baseline", seriesMenus(view)),
      second.length > 0 &&
        section(
          "Candidate",
          second,
          button("Swap the two", () => view.change(swapped(view))),
        ),
      view.facts.figure && section("View", axisMenu(view, "x", "Across"), sizeMenus(view, "Where both have most rows")),
    ];
  },
  async answer(view, ask) {
    const first = await pick(view, ask);
    const { op_name } = first.fields;
    const second = await pick(view, ask, { prefix: SECOND, given: { op_name }, unlike: first.series });
    if (JSON.stringify(first.series) === JSON.stringify(second.series)) {
      const isAlone = view.catalog.by_op.find(({ name }) => name === op_name).series < 2;
      if (isAlone)
        throw new Refusal(
          `Only one series of ${op_name} is stored, so there is nothing to compare it with. Choose another operation.`,
        );
      const remedy = ["Choose another candidate", all(Object.keys(prefixed(SECOND, second.fields)), null)];
      throw new Refusal("The baseline and the candidate are the same series.", [remedy]);
    }
    const sides = { ...prefixed("baseline.", first.fields), ...prefixed(SECOND, second.fields) };
    const figure = await figureOf(view, ask, "comparison", sides, ["x"], Object.keys(sides));
    return figureCard(
      view,
      figure,
      hint(EXPLANATION),
      rowsLink(first, "The baseline"),
      rowsLink(second, "The candidate"),
    );
  },
};

function swapped(view) {
  const { op_name, ...first } = seriesFields(view);
  const second = seriesFields(view, SECOND);
  return {
    ...all(Object.keys({ ...first, ...prefixed(SECOND, second) }), null),
    ...second,
    ...prefixed(SECOND, first),
  };
}
