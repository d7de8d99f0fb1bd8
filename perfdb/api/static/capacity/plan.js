// A plan: the answer, then its alternatives, the front, and a simulation of whichever is chosen.

import { el } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { only } from "../lib/links.js";
import {
  button,
  buttons,
  card,
  command,
  definitions,
  download,
  fold,
  hint,
  notes,
  sentence,
  tiles,
} from "../lib/parts.js";
import { Refusal } from "../lib/server.js";
import { subtask } from "../lib/task.js";
import { costTile, deploymentTable, latencyTile, servesTile, trustOf } from "./deployments.js";
import { showDefaults } from "./form.js";
import { frontCard } from "./front.js";
import { glossary } from "./glossary.js";
import { limitsIn } from "./limits.js";
import { call } from "./requests.js";
import { scheduleCard } from "./schedule.js";
import { simulated } from "./simulation.js";

const withIds = (deployments, prefix) => deployments.map((each, place) => ({ ...each, id: `${prefix}${place + 1}` }));

export async function planAnswer(view, ask, signal, body, trace) {
  const plan = await call(ask, view.catalog, "explorer/plan", body, trace);
  const [options, front] = [withIds(plan.options, ""), withIds(plan.front, "front")];
  const [best] = options;
  const detailTask = subtask(signal);

  const simulate = (id) => {
    const chosen = [...options, ...front].find((each) => each.id === id);
    view.settle({ ...view.state, option: id });
    view.facts.chosen = chosen && stateOf(chosen, view.state.load);
    detailTask.start(async (ask, signal) => {
      if (!chosen) throw new Refusal(`This plan has no option "${id}". Choose one above.`);
      const query = { ...only(body, ["model"]), ...limitsIn(body), ...chosen.query };
      const { run, parts } = await simulated(view, ask, signal, query, trace);
      if (chosen === best) showDefaults(view, run.deployment);
      return detailCard(view, chosen, chosen === best, parts);
    });
  };
  const inspect = (id) => {
    simulate(id);
    detailTask.node.focus({ preventScroll: true });
    detailTask.node.scrollIntoView();
  };
  if (view.state.option ?? best) simulate(view.state.option ?? best.id);

  return [
    best ? answerCard(view, plan, best) : noAnswerCard(plan),
    guessCard(options, view.state.load, inspect),
    scheduleCard(plan),
    options.length > 1 &&
      card(
        "Alternatives",
        hint("Each met your limits in its simulation. Under a latency is its 90% interval for a real run."),
        deploymentTable("Alternatives", options, inspect),
      ),
    front.length > 1 && frontCard(front, best, inspect),
    detailTask.node,
  ];
}

/** Returns the fields with which the other questions ask about this deployment, under the plan's kind of load. */
function stateOf({ query, pools }, load) {
  const fields = { ...query, batch_size: pools.at(-1).batch_size, load: load === "full" ? "clients" : load };
  if (load === "sessions") fields.sessions_per_s ??= query.requests_per_s / query.turns; // a fleet's rate counts turns
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, String(value)]));
}

function summaryOf(deployment) {
  const { hardware, replicas, router, engine, types, settings } = deployment.words;
  return [
    el("h2", { className: "headline" }, el("b", {}, hardware), trustOf(deployment)),
    el("p", { className: "summary" }, [replicas, router, engine, types, settings].filter(Boolean).join(" · ")),
  ];
}

const tilesOf = (deployment) =>
  tiles(
    costTile(deployment),
    deployment.latencies.map(latencyTile),
    servesTile(deployment.requests_per_s, deployment.tokens_per_s_per_gpu),
  );

const launchOf = ({ command: launch, bench_command: bench, files }) => [
  launch && command("Launch command", launch),
  Object.entries(files).map(([name, text]) => command(name, text, name)),
  bench && fold("Check it once it runs", command("Benchmark command", bench)),
];

const reportButton = ({ report }) => download("Download the report", "report.html", report);

const simulateButton = (view, deployment) =>
  button("Change it in Simulate", () => {
    view.facts.chosen = stateOf(deployment, view.state.load);
    view.ask("view", "simulate");
  });

/** Its first sentence repeats the tiles. The others tell what the choices gain, and what else to know. */
function answerText(answer) {
  const [first, ...others] = answer.split(/(?<=\. )(?=[A-Z\d])/);
  return el(
    "p",
    { className: "sentence" },
    el("small", {}, first),
    others.map((each) => el("span", {}, each)),
  );
}

function answerCard(view, plan, best) {
  return el(
    "section",
    { className: "card first" },
    el("p", { className: "eyebrow" }, plan.aim),
    summaryOf(best),
    tilesOf(best),
    hint("Each range is a 90% interval for a real run."),
    answerText(plan.answer),
    notes(plan.warnings),
    buttons(reportButton(plan), simulateButton(view, best)),
    launchOf(best),
    fold("What it assumes", definitions(plan.assumptions)),
    glossary(view.catalog),
  );
}

/** A plan does not lead with a saving that lies within its own error. This shows the best such one beside the answer. */
function guessCard([best, ...others], load, inspect) {
  const cost = (each) => (each.cost_per_hour ?? each.gpus) / (load === "full" ? each.requests_per_s : 1);
  const guess = others.find((each) => each.doubt && cost(each) < cost(best));
  if (!guess) return null;
  return card(
    null,
    el("p", { className: "eyebrow" }, "Perhaps cheaper, but not sure enough to lead"),
    summaryOf(guess),
    tilesOf(guess),
    notes([guess.words.doubt]),
    buttons(button("Inspect the guess", () => inspect(guess.id))),
  );
}

/** The answer then joins the first warnings, of which the last says what stands in the way. */
function noAnswerCard(plan) {
  const { answer, warnings } = plan;
  const isReason = (warning) => answer.toLowerCase().includes(warning.toLowerCase());
  const [reason = answer, ...otherReasons] = warnings.filter(isReason).reverse();
  return el(
    "section",
    { className: "card first" },
    el("h2", { className: "headline" }, el("b", {}, "No deployment was found")),
    el("p", { className: "summary", role: "alert" }, sentence(reason)),
    notes([...otherReasons, ...warnings.filter((warning) => !isReason(warning))]),
    hint("Looser limits, a higher max_gpus, or other GPUs and engines may give one."),
    buttons(reportButton(plan)),
  );
}

function detailCard(view, deployment, isBest, parts) {
  const { concurrency } = deployment.query;
  const under = concurrency ? `with ${number(concurrency, 6)} clients` : "under your load";
  return card(
    null,
    el("p", { className: "eyebrow" }, `${isBest ? "The answer" : "An alternative"}, simulated ${under}`),
    summaryOf(deployment),
    !isBest && [
      deployment.gain && el("p", {}, deployment.gain),
      buttons(simulateButton(view, deployment)),
      launchOf(deployment),
    ],
    parts,
  );
}
