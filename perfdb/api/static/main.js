// The tabs. A view's whole question is in the link, after the #.

import { $, el, patch } from "./lib/dom.js";
import { readLink, linkTo } from "./lib/links.js";
import { panels, recall, remember } from "./lib/memory.js";
import { refusal } from "./lib/parts.js";
import { api } from "./lib/server.js";
import { View } from "./lib/view.js";

let view;

function showTabs() {
  const tab = ([name, panel]) => {
    const href = linkTo(name, name === view.tab ? view.state : recall(name, view.catalog));
    return el("a", { href, ariaCurrent: name === view.tab ? "page" : null }, panel.title);
  };
  patch($("nav"), [...panels].map(tab));
}

function showForm(isOpen) {
  $("#toggle").ariaExpanded = String(isOpen);
}

function goToAnswer() {
  showForm(false);
  scrollTo(0, 0);
  $("main").focus({ preventScroll: true });
}

/** A link may name a tab by its module or by its title, in any spelling. */
function tabNamed(text) {
  const letters = (name) => name.toLowerCase().replaceAll(/%20|[^a-z]/g, "");
  const isMeant = ([name, { title }]) => [name, title].map(letters).includes(letters(text));
  return [...panels].find(isMeant)?.[0];
}

function open(url) {
  const { tab: named, state } = readLink(url);
  const tab = tabNamed(named) ?? panels.keys().next().value;
  const panel = panels.get(tab);
  if (tab !== view?.tab) {
    showForm(false);
    scrollTo(0, 0);
  }
  view?.close();
  view = new View(tab, panel, state, view?.catalog, () => {
    remember(view);
    showTabs();
  });
  if (named && !tabNamed(named)) view.note(`There is no view "${named}".`);
  document.title = `${panel.title} · perfdb`;
  $("aside").hidden = !panel.form;
  showTabs();
  view.run();
}

/** A group of checkboxes holds a list, joined by commas. */
function valueOf(control) {
  if (control.type === "file") {
    const files = [...control.files];
    control.value = ""; // or else choosing the same file again, once it is mended, would be no edit
    return files;
  }
  if (control.type !== "checkbox") return control.value;
  const group = [...control.form.querySelectorAll(":checked")].filter((each) => each.name === control.name);
  return group.map((each) => each.value).join(",");
}

function listen() {
  // The old view may have written its own link again by the time that this event comes.
  addEventListener("hashchange", ({ newURL }) => open(newURL));
  const form = $("form");
  form.addEventListener("input", ({ target }) =>
    view.edit(target.name, valueOf(target), target.matches("[type=text], textarea")),
  );
  form.addEventListener("focusout", () => view.saveLink());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if ($("#toggle").checkVisibility()) goToAnswer(); // on a phone the form hides it
    view.submit();
  });
  $("#skip").addEventListener("click", goToAnswer);
  $("#toggle").addEventListener("click", () => showForm($("#toggle").ariaExpanded !== "true"));
}

try {
  const load = async (file) => [file.match(/(\w+)\.js$/)[1], (await import(`./${file}`)).default];
  const loaded = await Promise.all((await api("explorer/panels")).map(load));
  for (const [name, panel] of loaded.sort(([, a], [, b]) => a.order - b.order)) panels.set(name, panel);
  listen();
  open(location.href);
} catch (error) {
  $("#answer").replaceChildren(refusal(error));
  $("main").ariaBusy = "false";
}
