// The parts of an answer.

import { el } from "./dom.js";
import { capitalised } from "./format.js";

export const button = (text, onclick, className) => el("button", { type: "button", onclick, className }, text);

export const buttons = (...content) => el("div", { className: "buttons" }, content);

export const hint = (...text) => el("p", { className: "hint" }, text);

export const card = (title, ...content) => el("section", { className: "card" }, title && el("h2", {}, title), content);

/** `kind` is good, warning, bad or info. */
export const badge = (text, kind, title) => el("span", { className: `badge ${kind}`, title }, text);

/** The server's messages mark commands with backticks. */
export function sentence(text) {
  const [first, ...others] = text.split(/`([^`]+)`/);
  const isWord = /^[a-z]+ (?!is '|must )/.test(first); // and not a field's name
  return [isWord ? capitalised(first) : first, others.map((part, place) => (place % 2 ? part : el("code", {}, part)))];
}

export function refusal(error, remedies = []) {
  return el(
    "section",
    { className: "card refusal" },
    el("p", { role: "alert" }, sentence(error.message)),
    remedies.length > 0 && buttons(remedies),
  );
}

/** None is folded away, since any of them may be the one that decides a purchase. */
export function notes(texts, kind = "warning") {
  const items = texts.map((text) => el("li", {}, sentence(text)));
  return items.length > 0 && el("ul", { className: `notes ${kind}` }, items);
}

/** With a `file`, the text can also be saved under that name. */
export function command(title, text, file) {
  const copy = ({ currentTarget: pressed }) => {
    getSelection().selectAllChildren(pressed.closest(".command").querySelector("pre"));
    if (!document.execCommand("copy")) return; // navigator.clipboard is missing over plain HTTP
    getSelection().removeAllRanges();
    pressed.textContent = "Copied";
    setTimeout(() => (pressed.textContent = "Copy"), 1500);
  };
  return el(
    "div",
    { className: "command" },
    el("h3", {}, title),
    buttons(file && download("Download", file, text), button("Copy", copy)),
    el("pre", { tabIndex: 0 }, text),
  );
}

export function definitions(meanings) {
  const entries = Object.entries(meanings).map(([term, meaning]) => [el("dt", {}, term), el("dd", {}, meaning)]);
  return el("dl", { className: "glossary" }, entries);
}

/** A button that saves `text` as a file. */
export function download(label, name, text, className) {
  const save = () => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    el("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000); // a browser may ask where to save it before it reads it
  };
  return button(label, save, className);
}

export const tiles = (...content) => el("dl", { className: "tiles" }, content);

export function tile(title, figure, unit, ...more) {
  return el(
    "div",
    {},
    el("dt", {}, title),
    el("dd", {}, el("b", {}, figure), unit && ` ${unit}`),
    more.filter(Boolean).map((each) => el("dd", { className: "hint" }, each)),
  );
}

/** A value with its interval, and perhaps a limit, on a scale from 0 to `most`. */
export function intervalBar({ value, low, high, limit, most = 1.08 * Math.max(high, limit ?? 0) }) {
  const at = (amount) => `${Math.min(100, (100 * amount) / most)}%`;
  return el(
    "span",
    { className: "interval", ariaHidden: "true" },
    el("i", { className: "span", style: { left: at(low), right: `calc(100% - ${at(high)})` } }),
    el("i", { className: "value", style: { left: at(value) } }),
    limit && el("i", { className: "limit", style: { left: at(limit) } }),
  );
}

/**
 * Each column is a title, a function of the row, and perhaps a class. A column that is blank throughout is left out.
 * On a phone, a `stacked` table gives each row a block of its own.
 */
export function table(label, columns, rows, kind) {
  const filled = columns
    .filter(Boolean)
    .map(([title, cell, className]) => ({ title, className, cells: rows.map(cell) }))
    .filter(({ cells }) => cells.some(Boolean));
  const head = el(
    "tr",
    {},
    filled.map(({ title, className }) => el("th", { className, scope: "col" }, title)),
  );
  const body = rows.map((_, row) =>
    el(
      "tr",
      {},
      filled.map(({ title, cells, className }) =>
        el("td", { className, style: { "--title": JSON.stringify(title) } }, cells[row] || null),
      ),
    ),
  );
  return scrolling(label, el("table", { className: kind }, el("thead", {}, head), el("tbody", {}, body)));
}

export const scrolling = (ariaLabel, content) =>
  el("div", { className: "scrolling", role: "region", ariaLabel, tabIndex: 0 }, content);

/** A cell's second line. */
export const under = (...text) => el("small", {}, text);

export const fold = (title, ...content) => el("details", { className: "fold" }, el("summary", {}, title), content);
