// One simulated run: its latencies, how they are distributed, and its queue and cache over time.

import { ALARM, chart } from "../lib/charts.js";
import { el } from "../lib/dom.js";
import { counted, number, percent } from "../lib/format.js";
import { badge, card, fold, hint, notes, table, tile, tiles } from "../lib/parts.js";
import { cacheSizes, hitsTile } from "./cache.js";
import { badgesOf, costTile, servesTile } from "./deployments.js";
import { showDefaults } from "./form.js";
import { glossary } from "./glossary.js";
import { limitsOf } from "./limits.js";
import { call } from "./requests.js";

const SESSION_LATENCIES = {
  first_ttft: "Time to first token, first turns",
  later_ttft: "Time to first token, later turns",
};

export async function simulateAnswer(view, ask, signal, body, trace) {
  const { catalog } = view;
  const { run, parts } = await simulated(view, ask, signal, body, trace);
  showDefaults(view, run.deployment);
  const isJudged = run.settled && !run.overloaded;
  const share = `${percent(run.share_within_limits)} of requests meet them all`;
  return card(
    null,
    el("p", { className: "eyebrow" }, run.heading),
    el(
      "h2",
      { className: "headline" },
      verdictOf(run),
      isJudged && run.limits.length > 0 && badge(share, "info"),
      run.rejected > 0 && badge(`${number(run.rejected)} rejected`, "bad", catalog.capacity.terms.rejected),
      badgesOf(run.evidence).filter((each) => isJudged || !each.matches(".good")),
    ),
    el("p", { className: "summary" }, run.summary),
    run.limits.length > 0 && tiles(run.limits.map((limit) => limitTile(limit, run))),
    parts,
    glossary(catalog),
  );
}

function verdictOf({ overloaded, settled, meets_limits: meetsLimits, steady_requests_per_s: rate }) {
  const verdict = (text, className) => el("b", { className }, text);
  if (overloaded) return verdict("Overloaded: the queue only grows", "bad");
  if (!settled) return verdict("Too short to tell", "warning");
  if (meetsLimits === null) return verdict(`${number(rate)} requests a second`);
  return meetsLimits ? verdict("Meets your limits", "good") : verdict("Misses your limits", "bad");
}

function limitTile({ name, measured_ms, sustained_ms, limit_ms, is_met }, { overloaded, settled }) {
  if (measured_ms === null) return tile(name, "–", "", "No request has a second token.");
  const isOpen = !settled && !overloaded && Math.max(measured_ms, sustained_ms ?? 0) <= limit_ms;
  const verdict = is_met ? badge("met", "good") : isOpen ? badge("not known", "warning") : badge("missed", "bad");
  const later = overloaded
    ? "It grows as the load goes on."
    : sustained_ms && `${number(sustained_ms)} ms if the load goes on`;
  return tile(name, number(measured_ms), "ms", [verdict, ` limit ${number(limit_ms, 6)}`], later);
}

function loadTiles(run) {
  const { sessions } = run;
  const seconds = (statistic) => `${number(sessions.duration[`${statistic}_ms`] / 1000)} s`;
  return tiles(
    costTile(run),
    servesTile(run.steady_requests_per_s, run.steady_tokens_per_s_per_gpu),
    sessions &&
      tile(
        "Sessions",
        number(sessions.completed),
        sessions.completed < sessions.count && `of ${number(sessions.count)} were served whole`,
        `${number(sessions.mean_turns)} turns on average, and at most ${number(sessions.max_turns)}`,
        sessions.duration && `Half end within ${seconds("p50")}, and 99% within ${seconds("p99")}.`,
      ),
    tile(
      "Cache at its fullest",
      percent(run.peak_cache_use),
      run.kv_cache_tokens && `of ${counted(run.kv_cache_tokens, "token")}`,
      counted(run.preemptions, "preemption"),
    ),
    hitsTile(run),
  );
}

function latencyTable(run, catalog) {
  const rows = (titles, figures) =>
    Object.entries(titles).map(([name, title]) => figures?.[name] && { title, ...figures[name] });
  const columns = [
    ["Latency, ms", (row) => row.title, "name"],
    ...["p50", "p90", "p99", "mean"].map((statistic) => [statistic, (row) => number(row[`${statistic}_ms`]), "figure"]),
    ["A real mean, 90% interval", (row) => `${number(row.low_ms)} to ${number(row.high_ms)}`, "figure"],
  ];
  const latencies = [...rows(catalog.capacity.latencies, run), ...rows(SESSION_LATENCIES, run.sessions)];
  return table("Latencies", columns, latencies.filter(Boolean), "stacked");
}

/** Returns the run, and the parts that show it. */
export async function simulated(view, ask, signal, body, trace) {
  const run = await call(ask, view.catalog, "explorer/simulation", body, trace);
  const askCache = (ask, x) => call(ask, view.catalog, "explorer/cache", { ...body, x }, trace);
  return { run, parts: partsOf(run, view, cacheSizes(run, signal, askCache)) };
}

function partsOf(run, { state, catalog }, cacheParts) {
  const titleOf = (latency) => catalog.capacity.latencies[latency];
  const rejected = run.rejected > 0 ? `, and ${number(run.rejected)} more were rejected as too long` : "";
  return [
    loadTiles(run),
    notes(run.warnings),
    latencyTable(run, catalog),
    hint(`The simulation served ${counted(run.completed, "request")}${rejected}.`),
    cacheParts,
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
