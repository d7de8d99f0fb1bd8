import { BORROW, isOn, section, toggle } from "../lib/controls.js";
import { el } from "../lib/dom.js";
import { number, settingsText } from "../lib/format.js";
import { card, hint, intervalBar, notes } from "../lib/parts.js";
import { curl } from "../lib/server.js";
import { changeOf, pick, seriesMenus, sharesShape } from "../series/picker.js";
import { settleShape, shapeBoxes, shapeQuery, shapeText } from "../series/shape.js";
import { sourceBadges, SOURCES } from "../series/sources.js";

const automatic = (view) => ["version", "kernel_source", ...(isOn(view.state.borrow) ? ["timing"] : [])];

export default {
  title: "Predict",
  order: 30,
  shares: sharesShape,
  edit: changeOf,
  form: (view) => [
    section("Series", seriesMenus(view, { automatic: automatic(view) }), toggle(BORROW, view.state.borrow)),
    section("Shape", shapeBoxes(view)),
  ],
  command: (view) => curl("v1/predict", { params: shapeQuery(view) }),
  async answer(view, ask) {
    const picked = await pick(view, ask, { automatic: automatic(view), borrow: isOn(view.state.borrow) });
    await settleShape(view, ask, { ...picked.fields, ...picked.series }, ["borrow"]);
    return answerCard(await ask("v1/predict", { params: shapeQuery(view) }), view);
  },
};

function answerCard({ latency_ms, low_ms, high_ms, source, series, warnings }, view) {
  const { catalog } = view;
  const { op_name, device, ...others } = series;
  return card(
    null,
    el("p", { className: "eyebrow" }, `One call of ${op_name} on ${device}, with ${shapeText(view)}`),
    el(
      "h2",
      { className: "headline" },
      el("b", {}, `${number(latency_ms, 4)} ms`),
      sourceBadges(source, series, catalog),
    ),
    intervalBar({ value: latency_ms, low: low_ms, high: high_ms }),
    el(
      "p",
      {},
      `90% of fresh measurements should fall between ${number(low_ms, 4)} and ${number(high_ms, 4)} ms. ${SOURCES[source].meaning}`,
    ),
    notes(warnings),
    hint("Answered by ", settingsText(others)),
  );
}
