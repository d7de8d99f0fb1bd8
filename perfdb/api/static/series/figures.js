// What the tabs that draw a series share: asking for the figure, and the menus of its sizes.

import { chart, plain } from "../lib/charts.js";
import { menu } from "../lib/controls.js";
import { el } from "../lib/dom.js";
import { counted, settingsText, titleAndHint } from "../lib/format.js";
import { all, filtered, only, stated, without } from "../lib/links.js";
import { button, card, hint, notes } from "../lib/parts.js";
import { address, Refusal } from "../lib/server.js";
import { changeOf, keepOnly, opOf, seriesNames } from "./picker.js";

const AXES = ["x", "y", "by"];
const OPTIONS = [...AXES, "color", "lines"];
const MOST_ROWS = 100000; // in one page of the API

/**
 * Asks for the figure of `series` with the state's sizes and `options`, and settles those.
 * If it is refused, the menus come from the series' default figure, so that the cause can always be changed.
 */
export async function figureOf(view, ask, kind, series, options, kept = []) {
  const route = `explorer/figures/${kind}`;
  const op = opOf(view);
  const isSize = (name) =>
    op.sizes.some((size) => size.name === name) ||
    (op.table_columns.includes(name) && !seriesNames(view).includes(name));
  keepOnly(view, [...options, ...kept, ...Object.keys(view.state).filter(isSize)]);
  const own = filtered(view.state, (name) => isSize(name) || options.includes(name));
  const sizes = Object.keys(own).filter((name) => isSize(name) || name === "lines");
  try {
    const figureAt = (asked) => ask(route, { params: { ...series, ...asked } });
    const isOther = view.facts.drawn && view.facts.drawn !== JSON.stringify(series);
    const [figure, asked] = isOther ? await followed(view, figureAt, own, sizes) : [await figureAt(own), own];
    const { meta } = figure.layout;
    Object.assign(view.facts, { figure: meta, drawn: JSON.stringify(series) });
    const texts = Object.entries({ ...only(meta, options), ...meta.held }).map(([name, value]) => [name, `${value}`]);
    const drawn = stated(Object.fromEntries(texts));
    view.state = { ...without(view.state, Object.keys(own)), ...drawn };
    view.suggest(without(only(drawn, [...Object.keys(meta.held), "lines"]), Object.keys(stated(asked))));
    return figure;
  } catch (error) {
    if (!["not_found", "invalid_input"].includes(error.code) || !Object.keys(stated(own)).length) throw error;
    view.facts.figure = (await ask(route, { params: series })).layout.meta;
    view.settle();
    const names = Object.keys(own);
    const lacksRows = error.code === "not_found";
    const remedies = lacksRows ? sizeRemedies(view, names) : [["Show the default view", all(names, null)]];
    throw new Refusal(error.message, remedies);
  }
}

/** After a change of series, the figure and what was asked. Sizes stay only if the new one has rows at them. */
async function followed(view, figureAt, own, sizes) {
  const chosen = stated(without(only(own, sizes), [...view.suggested]));
  const open = without(own, sizes);
  for (const asked of [own, { ...open, ...chosen }]) {
    const figure = await figureAt(asked).catch((error) => {
      if (error.code !== "not_found") throw error;
    });
    if (figure?.layout.meta.has_rows) return [figure, asked];
  }
  if (Object.keys(chosen).length)
    view.note(`Nothing was measured at ${settingsText(chosen)}, so the sizes changed too.`);
  return [await figureAt(open), open];
}

function sizeRemedies({ state, facts }, names) {
  const last = facts.lastEdited;
  const keepLast =
    names.includes(last) &&
    !OPTIONS.includes(last) &&
    names.filter((name) => !OPTIONS.includes(name)).length > 1 &&
    facts.figure.values[last]?.includes(Number(state[last]));
  const others = names.filter((name) => name !== last && !AXES.includes(name));
  return [
    ...(keepLast ? [[`Keep ${last}=${state[last]}, and choose the other sizes`, all(others, null)]] : []),
    ["Go to sizes that have rows", all(names, null)],
  ];
}

/** For a panel's `edit`. Two axes trade places, and other lines go with another size. */
export function editFigure(view, name, value) {
  view.facts.lastEdited = name;
  if (!AXES.includes(name)) return changeOf(view, name, value);
  const taken = AXES.find((other) => other !== name && view.state[other] === value);
  const freed = view.state[name] === "none" ? null : view.state[name];
  return {
    ...(taken && { [taken]: freed ?? null }),
    ...((taken === "by" || name === "by") && { lines: null }),
    [name]: value,
  };
}

/** An axis's title is its name, or the sum of the sizes that were folded into it. */
const axisWords = (name, { title, doc }) => titleAndHint(doc, name).title + (title === name ? "" : ", in all");

function axisText(meta, name) {
  const axis = meta.axes[name];
  return axis.doc ? `${axisWords(name, axis)} (${axis.title})` : axis.title;
}

export function axisMenu({ state, facts: { figure: meta } }, name, title, more = []) {
  const varying = Object.keys(meta.axes).filter((axis) => meta.values[axis].length > 1 || axis === meta[name]);
  return menu(
    { name, title },
    [...varying.map((value) => ({ value, text: axisText(meta, value) })), ...more],
    state[name] ?? meta[name],
  );
}

/** One for each size that is no axis, if it varies or the question fixes it. `blank` says what no choice means. */
export function sizeMenus({ state, facts: { figure: meta } }, blank) {
  const axes = AXES.map((name) => state[name] ?? meta[name]);
  const isOpen = (name) =>
    meta.values[name].length > 1 || (state[name] && !meta.values[name].includes(Number(state[name])));
  return Object.entries(meta.axes)
    .filter(([name]) => !axes.includes(name) && isOpen(name))
    .map(([name, axis]) => {
      const option = (value) => ({
        value,
        group: meta.near[name].includes(value) ? null : "No rows with the other sizes",
      });
      const values = [...new Set([...meta.values[name], ...(/^\d+$/.test(state[name]) ? [Number(state[name])] : [])])];
      return menu(
        { name, title: axisWords(name, axis), apiName: axis.title },
        [{ value: "", text: blank }, ...values.map(option)],
        state[name],
      );
    });
}

/** The figure's caption, and under it `body`. */
export function captioned(view, meta, ...body) {
  const { title, notes: context, summary, warnings } = meta.caption;
  const sizes = Object.keys(only(view.state, Object.keys(meta.held)));
  const remedies = meta.has_rows
    ? []
    : sizeRemedies(view, [...sizes, "lines"]).map(([text, changes]) => button(text, () => view.change(changes)));
  return card(
    title,
    hint(context.filter(Boolean).join(" · ")),
    summary && el("p", { className: "summary" }, summary),
    notes(warnings),
    remedies.length > 0 && el("div", { className: "buttons" }, remedies),
    body,
  );
}

export function figureCard(view, { data, layout }, ...more) {
  const { meta } = layout;
  const xaxis = meta.x ? { ...layout.xaxis, title: { text: plain(axisText(meta, meta.x)) } } : layout.xaxis;
  return captioned(view, meta, chart({ data, layout: { ...layout, xaxis } }, meta.caption.title), more);
}

export function rowsLink({ fields, rows, trials }, whose = "The series") {
  const href = address("v1/measurements", { ...fields, format: "csv", limit: MOST_ROWS });
  const counts = counted(rows, "row") + (trials ? ` and ${counted(trials, "tuning trial")}` : "");
  return hint(`${whose} has ${counts}. `, el("a", { href, download: "rows.csv" }, "Download the rows"));
}
