// Fitting a calibration to the user's results. It writes, so only its button starts it, and never a link or an edit.

import { el } from "../lib/dom.js";
import { counted, engineOf, number } from "../lib/format.js";
import { badge, button, buttons, card, notes, table, tile, tiles } from "../lib/parts.js";
import { Refusal } from "../lib/server.js";
import { subtask } from "../lib/task.js";
import { glossary } from "./glossary.js";
import { CLIENTS } from "./layout.js";
import { settingsOf } from "./simulation.js";
import { readResults } from "./uploads.js";

const FIGURE = /^(?<latency>[a-z2]+)(?:_(?<statistic>p[\d.]+))?_ms$/;
const CLOSE = 0.05; // an error that a profile should stay within
const USES = { plan: "Plan with it", simulate: "Simulate with it", estimate: "Estimate with it" };

let token = ""; // it is in no link, command or storage, and goes with the page

export async function calibrateAnswer(view, ask, signal, body) {
  const runs = await readResults(view.state.results, ask);
  view.settle(); // the form asks for the clients of each log
  if (!body.name) throw new Refusal('Fill in "Name" in the form.');
  const results = runs.map(({ result, is_log }, place) => {
    const concurrency = is_log && view.state[CLIENTS + (place + 1)]?.trim();
    return concurrency ? { requests: result, concurrency } : result;
  });
  const task = subtask(signal);
  const fit = () =>
    task.start(async (ask) => {
      const fitted = await ask("v1/calibrations", { body: { ...body, results }, token }).catch((error) => {
        throw error.code === "unauthorized" ? new Refusal("The server did not accept this token.") : error;
      });
      view.catalog.capacity = (await ask("explorer/catalog")).capacity;
      return fittedCard(view, fitted);
    });
  return [startCard(view, runs, body.name, fit), task.node, storedCard(view.catalog.capacity.calibrations)];
}

function startCard({ catalog }, runs, name, fit) {
  const load = ({ concurrency, requests_per_s }) =>
    [concurrency && counted(concurrency, "client"), requests_per_s && `${number(requests_per_s)} a second`]
      .filter(Boolean)
      .join(", ");
  const columns = [
    ["Result", (run) => run.name, "name"],
    ["Requests", (run) => number(run.count), "figure"],
    ["Load", load, "words"],
    ["Served model", (run) => run.model, "words"],
  ];
  const isTaken = catalog.capacity.calibrations.some((each) => each.name === name.trim());
  const oninput = ({ target }) => (token = target.value.trim());
  const onkeydown = ({ key }) => key === "Enter" && fit();
  return card(
    `${counted(runs.length, "run")} to fit`,
    table("Results", columns, runs, "stacked"),
    isTaken && notes([`A calibration named ${name} is stored. A fit that succeeds replaces it.`]),
    el(
      "div",
      { className: "buttons sign" },
      el(
        "label",
        { className: "field" },
        el("span", { className: "label" }, "The server's token ", el("code", {}, "PERFDB_TOKEN")),
        el("input", { type: "password", value: token, autocomplete: "off", oninput, onkeydown }),
      ),
      button("Fit and store", fit, "primary"),
    ),
  );
}

function fittedCard(view, { name, deployment, comparisons, warnings, ...fitted }) {
  const predicted = (key) => (row) => {
    const error = row[key] / row.measured_ms - 1;
    const text = `${error < 0 ? "−" : "+"}${(100 * Math.abs(error)).toFixed(1)}%`;
    return [number(row[key]), " ", badge(text, Math.abs(error) <= CLOSE ? "good" : "warning")];
  };
  const columns = [
    ["Figure", (row) => figureText(row.figure), "name"],
    ["Measured, ms", (row) => el("b", {}, number(row.measured_ms)), "figure"],
    ["Predicted before", predicted("before_ms"), "figure"],
    ["Predicted after", predicted("after_ms"), "figure"],
  ];
  const use = (question) => () => view.ask("view", question, { calibration: name });
  return card(
    null,
    el("p", { className: "eyebrow" }, `${deployment.model} on ${deployment.device}, with ${engineOf(deployment)}`),
    el("h2", { className: "headline" }, el("b", {}, `Stored as ${name}`)),
    tiles(
      tile("Mean error before", number(fitted.error_before_pct, 2), "%"),
      tile("Mean error after", number(fitted.error_after_pct, 2), "%", "on the runs that it was fitted to"),
    ),
    notes(warnings),
    buttons(Object.entries(USES).map(([question, text]) => button(text, use(question)))),
    [...Map.groupBy(comparisons, (row) => row.result)].map(([result, rows]) => [
      el("h3", {}, result),
      table(`Measured and predicted, ${result}`, columns, rows, "stacked even"),
    ]),
    settingsOf(deployment, view.catalog),
    glossary(view.catalog),
  );
}

/** From ttft_p90_ms to "p90 TTFT". */
function figureText(figure) {
  const { latency, statistic = "mean" } = figure.match(FIGURE)?.groups ?? {};
  return latency ? `${statistic} ${latency.toUpperCase()}` : figure;
}

function storedCard(calibrations) {
  const columns = [
    ["Name", (each) => each.name, "name"],
    ["Of", (each) => `${each.model} on ${each.device}, with ${each.framework}`, "words"],
    ["Error before", (each) => `${number(each.error_before_pct, 2)}%`, "figure"],
    ["Error after", (each) => `${number(each.error_after_pct, 2)}%`, "figure"],
  ];
  return calibrations.length > 0 && card("Stored earlier", table("Calibrations", columns, calibrations, "stacked"));
}
