// A part of the page that shows the result of work on the server: first its progress, then it or its refusal.

import { drawCharts, purgeCharts } from "./charts.js";
import { el, fill } from "./dom.js";
import { button, refusal } from "./parts.js";
import { api } from "./server.js";

const STATES = { busy: "The server is busy; trying again…", waiting: "Waiting for the server…", running: "Working…" };
const SLOW_S = 8; // from then on, say why it may take long
const WHY_SLOW = "The first use of a table fits its model, which is then kept.";

export class Task {
  #abort = new AbortController();

  /**
   * `busy` is the node that is marked while it works. `remedy` makes the changes that a refusal offers.
   * `whenSlow` is advice for a long wait.
   */
  constructor(node, busy, { remedy, whenSlow } = {}) {
    Object.assign(this, { node, busy, remedy, whenSlow });
  }

  /** Ends the work under way, whose result is then never shown, and puts `content` in place of what was. */
  stop(...content) {
    this.#abort.abort();
    this.#show(content);
  }

  /** `work` gets `ask`, which is `api` with progress, and a signal. It returns the nodes to show. */
  async start(work) {
    const again = (text) => button(text, () => this.start(work), "primary");
    const progress = progressCard(this.whenSlow, () => {
      this.stop(el("section", { className: "card status" }, el("p", {}, "Cancelled."), again("Run it again")));
      this.node.querySelector("button").focus();
      this.#setBusy(false);
    });
    this.stop(progress.node);
    this.#setBusy(true);
    const { signal } = (this.#abort = new AbortController());
    const ask = (route, request) => api(route, { ...request, signal, onProgress: progress.report });
    let content;
    try {
      content = await work(ask, signal);
    } catch (error) {
      if (error instanceof TypeError) reportError(error); // a fault of the page's own
      const remedies = (error.remedies ?? []).map(([text, changes]) => button(text, () => this.remedy(changes)));
      content = refusal(error, error.code === "unavailable" ? [again("Try again")] : remedies);
    }
    if (signal.aborted) return;
    this.#show([content]);
    await drawCharts(this.node);
    if (!signal.aborted) this.#setBusy(false);
  }

  #show(content) {
    purgeCharts(this.node);
    fill(this.node, content);
  }

  #setBusy(isBusy) {
    this.busy.ariaBusy = String(isBusy);
  }
}

/** A part of an answer that takes longer than the rest. It ends when `signal` ends the answer. */
export function subtask(signal) {
  const node = el("div", { className: "stack", tabIndex: -1 });
  const task = new Task(node, node);
  signal.addEventListener("abort", () => task.stop());
  return task;
}

function progressCard(whenSlow, cancel) {
  const [text, hint, bar] = [
    el("p", { role: "status" }, STATES.running),
    el("p", { className: "hint" }),
    el("progress"),
  ];
  const started = Date.now();
  const report = ({ state, done, total, best }) => {
    const seconds = Math.round((Date.now() - started) / 1000);
    const status = best ? `${STATES[state]} The best so far is ${best}.` : STATES[state];
    if (text.textContent !== status) text.textContent = status;
    hint.textContent = [
      total && `${done.toLocaleString("en")} of ${total.toLocaleString("en")} done.`,
      seconds && `${seconds} s so far.`,
      ...(seconds >= SLOW_S ? [WHY_SLOW, whenSlow] : []),
    ]
      .filter(Boolean)
      .join(" ");
    if (total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
  };
  bar.ariaLabel = "Progress";
  return {
    report,
    node: el("section", { className: "card status working" }, text, bar, hint, button("Cancel", cancel)),
  };
}
