// One tab's question, with its form, its link and its answer.
//
// `state` is the question, and changes with each key that is pressed. Any edit at once removes the answer and aborts the
// work on it. So the form, the command to copy and the answer never disagree, however slow the server is.
//
// A panel has a `title` and an `order` among the tabs. Its `form(view)` gives the controls for `view.state`, at every key.
// Its `answer(view, ask)` gives the answer's nodes; `ask` calls the server, and throws once the question has changed.
// It may also have `edit` (what else an edit changes), `command` (to copy), `shares` (the fields that go to other tabs),
// `pauseMs` (the wait after an edit) and `whenSlow` (advice beside slow work).

import { $, el, patch } from "./dom.js";
import { linkTo } from "./links.js";
import { pack } from "./packing.js";
import { command, notes } from "./parts.js";
import { Task } from "./task.js";

const PAUSE_MS = { typed: 400, picked: 150 }; // after an edit, in case another follows

export class View {
  facts = {}; // what the panel has learnt from the server, to build its form
  changed = new Set(); // the names edited since the server last checked them
  suggested; // the names whose values the page filled in, and the user has not chosen
  #notes = new Set();
  #task;
  #timer;
  #hasFreshCatalog = false;
  #isClosed = false; // the address bar is now another view's
  #isEdited = false; // since the link was last written

  constructor(tab, panel, state, catalog, onChange) {
    Object.assign(this, { tab, panel, state, catalog, onChange });
    // Going back, or reloading, chooses nothing.
    this.suggested = new Set(history.state?.link === linkTo(tab, state) ? history.state.suggested : []);
    const remedy = (changes) => this.change(changes);
    this.#task = new Task($("#answer"), $("main"), { remedy, whenSlow: panel.whenSlow });
    for (const part of ["#controls", "#notes", "#request"]) $(part).replaceChildren();
  }

  /** From a control. The panel may make more of it than a change of one value. */
  edit(name, value, isTyped) {
    this.#apply(this.panel.edit?.(this, name, value) ?? { [name]: value });
    const pauseMs = this.panel.pauseMs ?? PAUSE_MS[isTyped ? "typed" : "picked"];
    this.#timer = setTimeout(() => this.run(), pauseMs);
  }

  /** From a button, which goes with the answer that held it. */
  change(changes) {
    this.#apply(changes);
    if (document.activeElement === document.body) $("main").focus({ preventScroll: true });
    this.run();
  }

  /** From a button that does what a control would, with `changes` besides. */
  ask(name, value, changes = {}) {
    this.edit(name, value);
    this.change(changes);
  }

  /** Enter cuts the pause short, and asks again after a refusal or a cancel. */
  submit() {
    if (this.#timer || $("main").ariaBusy === "false") this.run();
  }

  run() {
    this.#timer = clearTimeout(this.#timer);
    this.saveLink();
    return this.#task.start(async (ask, signal) => {
      if (!this.#hasFreshCatalog) this.catalog = await ask("explorer/catalog");
      Object.setPrototypeOf(this.catalog.ops, null); // a link may name any op, even "constructor"
      this.#hasFreshCatalog = true;
      return this.panel.answer(this, ask, signal);
    });
  }

  /** Replace the question by the same with its defaults and usual spellings, which the form and the link then hold. */
  settle(state = this.state) {
    this.state = state;
    this.saveLink();
    this.#draw();
  }

  /** Settles values for names that the question left open. */
  suggest(values) {
    Object.keys(values).forEach((name) => this.suggested.add(name));
    this.settle({ ...this.state, ...values });
  }

  note(text) {
    this.#notes.add(text);
    patch($("#notes"), [notes([...this.#notes], "info")]);
  }

  saveLink() {
    if (this.#isClosed) return;
    const link = linkTo(this.tab, this.state);
    const isNew = this.#isEdited && link !== location.hash;
    history[isNew ? "pushState" : "replaceState"]({ link, suggested: [...this.suggested] }, "", link);
    this.#isEdited = false;
    pack(this.state).then((isNew) => {
      if (!isNew) return;
      this.saveLink();
      if (!this.#isClosed) this.onChange();
    });
  }

  close() {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#task.stop();
  }

  #apply(changes) {
    clearTimeout(this.#timer);
    for (const [name, value] of Object.entries(changes)) {
      if (value === null) delete this.state[name];
      else this.state[name] = value;
      this.suggested.delete(name);
      this.changed[value === null ? "delete" : "add"](name);
    }
    this.#isEdited = true;
    this.#notes.clear();
    $("#notes").replaceChildren();
    $("main").ariaBusy = "true";
    this.#task.stop(
      el("section", { className: "card status" }, el("p", { className: "hint" }, "The answer follows when you pause.")),
    );
    this.#draw();
  }

  #draw() {
    const text = this.panel.command?.(this);
    patch($("#controls"), this.panel.form?.(this) ?? []);
    patch(
      $("#request"),
      text ? [el("section", { className: "card" }, command("The same question from a terminal", text))] : [],
    );
    this.onChange();
  }
}
