// The tabs. All of a view's state is in the link, after the #, so any view can be shared.

import { api, el } from "./ui.js";

const [nav, aside, main] = ["nav", "aside", "main"].map((tag) => document.querySelector(tag));
let latest = 0;

const refusal = (error) => [el("p", { className: "error", role: "alert" }, error.message)];

function link(tab, state) {
  return `#${tab}?${new URLSearchParams(Object.entries(state).filter(([, value]) => value != null))}`;
}

function showControls(controls) {
  const focused = aside.contains(document.activeElement) ? document.activeElement : null;
  const next = focused && controls.flatMap((node) => [...node.querySelectorAll("[name]")]).find((n) => n.name === focused.name);
  if (next?.tagName === "INPUT") next.value = focused.value; // it may be half typed
  aside.replaceChildren(...controls);
  next?.focus();
  next?.select?.();
}

async function show(panels) {
  const turn = ++latest;
  const [name, query] = location.hash.slice(1).split(/\?(.*)/);
  const [tab, panel] = panels.find(([each]) => each === name) ?? panels[0];
  const state = Object.fromEntries(new URLSearchParams(query));
  // Tabs of one group keep each other's series and sizes.
  const tabs = (kept) =>
    panels.map(([each, { title, group }]) => {
      const href = link(each, each === tab || (group && group === panel.group) ? kept : {});
      return el("a", { href, ariaCurrent: each === tab ? "page" : null }, title);
    });
  const update = (changes) => {
    Object.assign(state, changes);
    location.hash = link(tab, state);
  };
  document.title = `${panel.title} · perfdb`;
  nav.replaceChildren(...tabs(state));
  main.ariaBusy = "true";

  let view = {};
  let content;
  try {
    const { series } = await api("v1/series");
    view = await panel.render({ state: { ...state }, update, series });
    if (turn !== latest) return;
    if (view.pinned) {
      history.replaceState(null, "", link(tab, Object.assign(state, view.pinned)));
      nav.replaceChildren(...tabs(state));
    }
    showControls(view.controls);
    content = await view.content;
  } catch (error) {
    content = refusal(error);
  }
  if (turn !== latest) return;
  main.querySelectorAll(".chart").forEach((node) => globalThis.Plotly?.purge(node));
  main.replaceChildren(...content.filter(Boolean));
  await Promise.all([...main.querySelectorAll(".chart")].map((node) => node.draw()));
  if (turn === latest) main.ariaBusy = "false";
}

try {
  const load = async (file) => [file.match(/(\w+)\.js$/)[1], (await import(`./${file}`)).default];
  const panels = await Promise.all((await api("explorer/panels")).map(load));
  panels.sort(([, a], [, b]) => a.order - b.order);
  addEventListener("hashchange", () => show(panels));
  show(panels);
} catch (error) {
  main.replaceChildren(...refusal(error));
  main.ariaBusy = "false";
}
