// A plan: the answer, then its alternatives, the front, and a simulation of whichever is chosen.

import { el } from "../lib/dom.js";
import { engineOf, money, number } from "../lib/format.js";
import { only, stated } from "../lib/links.js";
import { button, buttons, card, command, fold, hint, notes, sentence, tile, tiles } from "../lib/parts.js";
import { Refusal } from "../lib/server.js";
import { subtask } from "../lib/task.js";
import { deploymentTable, gpusOf, latencyTile, poolsOf, servesTile, trustOf, typesOf } from "./deployments.js";
import { showDefaults } from "./form.js";
import { frontCard } from "./front.js";
import { glossary } from "./glossary.js";
import { limitsIn } from "./limits.js";
import { call, frontBodyOf } from "./requests.js";
import { simulationParts } from "./simulation.js";

const AIMS = { priced: "The cheapest deployment of", unpriced: "The smallest deployment of" };
const AIMS_AT_FULL_LOAD = { priced: "The cheapest tokens of", unpriced: "The most tokens a GPU from" };

const withIds = (deployments, prefix) => deployments.map((each, place) => ({ ...each, id: `${prefix}${place + 1}` }));

export async function planAnswer(view, ask, signal, body, trace) {
  const plan = await call(ask, view.catalog, "v1/plan", body, trace);
  const options = withIds(plan.options, "");
  const [best] = options;
  const [frontTask, detailTask] = [subtask(signal), subtask(signal)];
  let front = withIds(plan.front, "front");

  const simulate = (id) => {
    const isOption = options.some((each) => each.id === id);
    const chosen = [...options, ...front].find((each) => each.id === id);
    view.settle({ ...view.state, option: id });
    view.facts.chosen = chosen && stateOf(chosen, isOption ? view.state.load : "full");
    detailTask.start(async (ask) => {
      if (!chosen) throw new Refusal(`This plan has no option "${id}". Choose one above.`);
      const query = { ...only(body, ["model"]), ...chosen.query };
      const run = await call(ask, view.catalog, "explorer/simulation", query, isOption ? trace : null);
      if (chosen === best) showDefaults(view, run.deployment);
      return detailCard(view, chosen, chosen === best, run);
    });
  };
  const inspect = (id) => {
    simulate(id);
    detailTask.node.focus({ preventScroll: true });
    detailTask.node.scrollIntoView();
  };

  const linked = view.state.option ?? best?.id;
  const awaitsFront = linked?.startsWith("front") && !front.length;
  if (linked && !awaitsFront) simulate(linked);
  frontTask.start(async (ask) => {
    if (front.length) return frontCard(front, best, "within your limits, at full load", inspect);
    const frontBody = frontBodyOf(body, trace);
    front = withIds((await call(ask, view.catalog, "v1/plan", frontBody)).front, "front");
    if (awaitsFront && view.state.option === linked) simulate(linked);
    return frontCard(
      front,
      best,
      `at full load, of ${frontBody.isl} prompt and ${frontBody.osl} output tokens, whatever your limits`,
      inspect,
    );
  });

  return [
    best ? answerCard(plan, best, view.state) : noAnswerCard(plan),
    options.length > 1 &&
      card(
        "Alternatives",
        hint("Each met your limits in its simulation. Under a latency is its 90% interval for a real run."),
        deploymentTable("Alternatives", options, inspect),
      ),
    frontTask.node,
    detailTask.node,
  ];
}

/** Returns the fields with which the other questions ask about this deployment, under the plan's kind of load. */
function stateOf({ query, pools }, load) {
  const fields = { ...query, batch_size: pools.at(-1).batch_size, load: load === "full" ? "clients" : load };
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, String(value)]));
}

function summaryOf(deployment) {
  return [
    el("h2", { className: "headline" }, el("b", {}, gpusOf(deployment)), trustOf(deployment)),
    el("p", { className: "summary" }, [poolsOf(deployment), engineOf(deployment), typesOf(deployment)].join(" · ")),
  ];
}

const launchOf = ({ command: launch, bench_command: bench }) => [
  launch && command("Launch command", launch),
  bench && fold("Check it once it runs", command("Benchmark command", bench)),
];

function answerCard({ answer, warnings }, best, state) {
  const model = state.model?.split("/").at(-1) ?? "the pasted model";
  const { cost_per_hour: cost, cost_per_million_tokens: tokenCost } = best;
  const aims = state.load === "full" ? AIMS_AT_FULL_LOAD : AIMS;
  const within = Object.keys(stated(limitsIn(state))).length ? " within your limits" : ", with no limit on latency";
  return el(
    "section",
    { className: "card first" },
    el("p", { className: "eyebrow" }, `${cost ? aims.priced : aims.unpriced} ${model}${within}`),
    summaryOf(best),
    tiles(
      cost && tile("Cost", money(cost), "an hour", `${money(tokenCost)} / M output tokens`),
      best.latencies.map(latencyTile),
      servesTile(best),
    ),
    launchOf(best),
    notes(warnings),
    hint(el("span", { className: "sentence" }, answer), " Each range is a 90% interval for a real run."),
    glossary(),
  );
}

/** The answer then joins the first warnings, of which the last says what stands in the way. */
function noAnswerCard({ answer, warnings }) {
  const isReason = (warning) => answer.toLowerCase().includes(warning.toLowerCase());
  const [reason = answer, ...otherReasons] = warnings.filter(isReason).reverse();
  return el(
    "section",
    { className: "card first" },
    el("h2", { className: "headline" }, el("b", {}, "No deployment was found")),
    el("p", { className: "summary", role: "alert" }, sentence(reason)),
    notes([...otherReasons, ...warnings.filter((warning) => !isReason(warning))]),
    hint("Looser limits, a higher max_gpus, or other GPUs and engines may give one."),
  );
}

function detailCard(view, deployment, isBest, simulation) {
  const { concurrency } = deployment.query;
  const load = concurrency ? `with ${number(concurrency, 6)} clients` : "under your load";
  return card(
    null,
    el("p", { className: "eyebrow" }, `${isBest ? "The answer" : "An alternative"}, simulated ${load}`),
    summaryOf(deployment),
    !isBest && launchOf(deployment),
    buttons(button("Change it in Simulate", () => view.ask("view", "simulate"))),
    simulationParts(simulation, view),
  );
}
