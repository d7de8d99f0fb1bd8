// A heat map as a table, whose text stays readable on a phone and whose cells can be reached by keyboard.

import { el, fill } from "../lib/dom.js";
import { titleAndHint } from "../lib/format.js";
import { hint, scrolling } from "../lib/parts.js";

const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

export function heatmap({ data: [{ x, y, z }], layout: { meta } }) {
  const ranks = z.flat().filter((rank) => rank != null);
  const [least, most] = [Math.min(...ranks), Math.max(...ranks)];
  const details = el(
    "div",
    { className: "cell-details", role: "status" },
    hint("Choose a cell to see its whole config."),
  );
  const named = (axis) => [titleAndHint(meta.axes[axis].doc, axis).title, " ", el("code", {}, meta.axes[axis].title)];

  const cellOf = (cell, row, column) => {
    if (!cell) return el("td");
    const [first, second] = cell.texts;
    const show = () =>
      fill(
        details,
        el("h3", {}, meta.y && `${meta.y} ${y[row]}, `, `${meta.x} ${x[column]}`),
        el(
          "ul",
          {},
          cell.lines.map((line) => el("li", {}, line)),
        ),
      );
    const shade = most > least ? ((z[row][column] ?? least) - least) / (most - least) : 0.3;
    const text = [el(cell.is_guess ? "span" : "b", {}, first), second && el("small", {}, second)];
    return el(
      "td",
      { style: { "--shade": shade } },
      el("button", { type: "button", tabIndex: -1, onfocus: show, onclick: show }, text),
    );
  };
  const body = el(
    "tbody",
    { onkeydown: move },
    meta.cells.map((line, row) =>
      el(
        "tr",
        {},
        el("th", { scope: "row" }, y[row]),
        line.map((cell, column) => cellOf(cell, row, column)),
      ),
    ),
  );
  body.querySelector("button").tabIndex = 0;
  const head = el(
    "thead",
    {},
    el(
      "tr",
      {},
      el("td"),
      x.map((size) => el("th", { scope: "col" }, size)),
    ),
  );
  return [
    hint(meta.y && ["Down: ", named(meta.y), ". "], "Across: ", named(meta.x), "."),
    scrolling(meta.caption.title, el("table", { className: "heatmap" }, head, body)),
    details,
  ];
}

/** To the next cell in the arrow's direction that holds a config. */
function move(event) {
  if (!(event.key in STEPS)) return;
  event.preventDefault();
  const [down, across] = STEPS[event.key];
  const from = event.target.closest("td");
  let [row, column] = [from.parentElement.sectionRowIndex, from.cellIndex];
  for (let cell; (cell = event.currentTarget.rows[(row += down)]?.cells[(column += across)]);) {
    if (cell.querySelector("button")) return cell.querySelector("button").focus();
  }
}
