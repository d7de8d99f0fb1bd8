// One replica under a closed loop: its mean latencies, its memory, and where a step's time goes.

import { el } from "../lib/dom.js";
import { capitalised, engineOf, number, percent } from "../lib/format.js";
import { card, hint, notes, table, tile, tiles, under } from "../lib/parts.js";
import { sourceBadges } from "../series/sources.js";
import { latencyTile, servesTile } from "./deployments.js";
import { showDefaults } from "./form.js";
import { glossary } from "./glossary.js";
import { call } from "./requests.js";
import { settingsOf } from "./simulation.js";

export async function estimateAnswer(view, ask, signal, body) {
  const { catalog } = view;
  const found = await call(ask, catalog, "explorer/estimate", body);
  const { deployment, memory } = found;
  showDefaults(view, deployment);
  const mean = (name) => ({
    name: `mean ${name.toUpperCase()}`,
    latency_ms: found[`${name}_ms`],
    low_ms: found[`${name}_low_ms`],
    high_ms: found[`${name}_high_ms`],
  });
  return [
    card(
      null,
      el(
        "p",
        { className: "eyebrow" },
        `One replica of ${deployment.model}, with ${found.running_batch_size} requests running`,
      ),
      el("h2", { className: "headline" }, el("b", {}, `${found.gpus} × ${deployment.device}`)),
      el("p", { className: "summary" }, found.summary),
      tiles(
        ["ttft", "tpot"].map(mean).map(latencyTile),
        servesTile(found.requests_per_s, found.tokens_per_s_per_gpu),
        tile(
          "Memory of a GPU",
          number(memory.total_gib),
          `of ${number(memory.usable_gib)} GiB`,
          `weights ${number(memory.weights_gib)}, cache ${number(memory.kv_cache_gib)}, workspace ${number(memory.workspace_gib)}`,
        ),
      ),
      hint("Each range is a 90% interval for a real run."),
      notes(found.warnings),
      settingsOf(deployment, catalog),
      glossary(catalog),
    ),
    card(
      "Where a step's time goes",
      [...Map.groupBy(found.breakdown, (part) => part.step)].map(([step, parts]) => breakdown(step, parts, catalog)),
    ),
  ];
}

function breakdown(step, parts, catalog) {
  const total = parts.reduce((sum, part) => sum + part.latency_ms, 0);
  const source = ({ source, series }) => [
    sourceBadges(source, series, catalog),
    series && under(`${engineOf(series)} · ${series.kernel_source}`),
  ];
  const columns = [
    ["Part", (part) => part.name, "name"],
    ["ms", (part) => number(part.latency_ms), "figure"],
    ["Share", (part) => percent(part.latency_ms / total), "figure"],
    ["", (part) => el("span", { className: "share", style: { width: `${(100 * part.latency_ms) / total}%` } }), "bar"],
    ["Source", source, "sources"],
  ];
  return [
    el("h3", {}, `${capitalised(step)}: ${number(total)} ms`),
    table(
      step,
      columns,
      parts.toSorted((a, b) => b.latency_ms - a.latency_ms),
      "stacked",
    ),
  ];
}
