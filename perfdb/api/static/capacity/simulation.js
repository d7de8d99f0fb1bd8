// One simulated run: its latencies, how they are distributed, and its queue and cache over time.

import { ALARM, chart } from "../lib/charts.js";
import { el } from "../lib/dom.js";
import { counted, engineOf, number, percent } from "../lib/format.js";
import { badge, card, fold, hint, notes, table, tile, tiles } from "../lib/parts.js";
import { trustOf, typesOf } from "./deployments.js";
import { showDefaults } from "./form.js";
import { glossary, TERMS } from "./glossary.js";
import { limitsOf } from "./limits.js";
import { call } from "./requests.js";

const TITLES = {
  ttft: "Time to first token",
  tpot: "Time for each later token",
  itl: "Gap between tokens",
  e2e: "End-to-end time",
};

export async function simulateAnswer(view, ask, signal, body, trace) {
  const run = await call(ask, view.catalog, "explorer/simulation", body, trace);
  showDefaults(view, run.deployment);
  const isLimited = limitsOf(view.state).some(({ value }) => value.trim());
  const verdict = isLimited
    ? `${percent(run.share_within_limits)} of requests meet your limits`
    : `${number(run.requests_per_s)} requests a second`;
  return card(
    null,
    el("p", { className: "eyebrow" }, `${run.deployment.model} on ${run.gpus} × ${run.deployment.device}`),
    el(
      "h2",
      { className: "headline" },
      el("b", {}, verdict),
      run.overloaded && badge("the queue only grows", "bad"),
      run.rejected > 0 && badge(`${number(run.rejected)} rejected`, "bad", TERMS.rejected),
      trustOf(run),
    ),
    el("p", { className: "summary" }, [engineOf(run.deployment), typesOf(run.deployment)].join(" · ")),
    run.percentiles.length > 0 && tiles(run.percentiles.map(percentileTile)),
    simulationParts(run, view),
    glossary(),
  );
}

/** The share that meets the limits holds every request to them, so it does not tell this. */
function percentileTile({ name, measured_ms, limit_ms, is_met }) {
  if (measured_ms === null) return tile(name, "–", "", "No request has a second token.");
  const verdict = is_met ? badge("met", "good") : badge("missed", "bad");
  return tile(name, number(measured_ms), "ms", [verdict, ` limit ${number(limit_ms, 6)}`]);
}

export function simulationParts(run, { state, catalog }) {
  const latencies = Object.keys(TITLES).filter((latency) => run[latency]);
  const titleOf = (latency) => TITLES[latency];
  const figure = (statistic) => (latency) => number(run[latency][`${statistic}_ms`]);
  const columns = [
    ["Latency, ms", titleOf, "name"],
    ...["p50", "p90", "p99", "mean"].map((statistic) => [statistic, figure(statistic), "figure"]),
    [
      "A real run's mean, 90% interval",
      (latency) => `${figure("low")(latency)} to ${figure("high")(latency)}`,
      "figure",
    ],
  ];
  return [
    tiles(
      tile(
        "Served",
        number(run.requests_per_s),
        "requests / s",
        `${counted(run.completed, "request")} in ${number(run.duration_s)} s`,
        run.rejected > 0 && `${number(run.rejected)} more were rejected as too long`,
      ),
      tile("Output", number(run.tokens_per_s), "tokens / s", `${number(run.tokens_per_s_per_gpu)} a GPU`),
      tile(
        "Cache at its fullest",
        percent(run.peak_cache_use),
        run.kv_cache_tokens && `of ${counted(run.kv_cache_tokens, "token")}`,
        `${counted(run.preemptions, "preemption")}; ${percent(run.cache_hit_rate)} of prompt tokens were cached`,
      ),
    ),
    notes(run.warnings),
    table("Latencies", columns, latencies, "stacked"),
    el("h3", {}, "How the latencies are distributed"),
    el(
      "div",
      { className: "charts" },
      Object.entries(run.distributions).map(([latency, figure]) =>
        chart(withLimits(figure, limitsOf(state, latency)), titleOf(latency)),
      ),
    ),
    el("h3", {}, "Latency, queue and cache over time"),
    hint("TTFT is the time to a request's first token, and TPOT the time for each later one."),
    chart({ ...run.timeline, layout: { ...run.timeline.layout, height: 640 } }, "Latency, queue and cache over time"),
    settingsOf(run.deployment, catalog),
  ];
}

function withLimits({ data, layout }, limits) {
  const line = ({ value, text }) => ({
    type: "line",
    ...{ x0: Number(value), x1: Number(value), yref: "paper", y0: 0, y1: 1 },
    line: { color: ALARM, width: 1, dash: "dash" },
    label: {
      text: `${text} limit`,
      textposition: "start",
      xanchor: "left",
      yanchor: "bottom",
      font: { color: ALARM, size: 11 },
    },
  });
  return { data, layout: { ...layout, shapes: limits.filter(({ value }) => Number(value) > 0).map(line) } };
}

/** With the engine's defaults filled in. */
export function settingsOf(deployment, catalog) {
  const fields = catalog.capacity.forms.simulate;
  const columns = [
    ["Setting", ([name]) => [fields[name]?.title, " ", el("code", {}, name)], "name"],
    ["Value", ([, value]) => String(value)],
  ];
  return fold("Every setting that was simulated", table("Settings", columns, Object.entries(deployment)));
}
