// A plan's deployments, in words.

import { el } from "../lib/dom.js";
import { counted, engineOf, money, number, percent } from "../lib/format.js";
import { badge, button, intervalBar, table, tile, under } from "../lib/parts.js";
import { TERMS } from "./glossary.js";

const NOTABLE_SHARE = 0.1; // of GPU time that is extrapolated
const SPLITS = { tp: "tp_size", dp: "attention_dp_size", moe_tp: "moe_tp_size", ep: "moe_ep_size", pp: "pp_size" };
const LATENCIES = { TTFT: "first token", TPOT: "next token", ITL: "gap" };

export const gpusOf = ({ gpus, device }) => `${gpus} × ${device}`;

export function typesOf({ gemm_dtype, moe_dtype, kv_cache_dtype }) {
  const experts = moe_dtype && moe_dtype !== gemm_dtype ? `${moe_dtype} experts, ` : "";
  return `${gemm_dtype} weights, ${experts}${kv_cache_dtype} cache`;
}

export function poolsOf({ pools }) {
  const text = (pool) => {
    const splits = Object.entries(SPLITS)
      .filter(([, size]) => pool[size] > 1)
      .map(([name, size]) => name + pool[size]);
    const replicas = counted(pool.workers, pool.role === "both" ? "replica" : `${pool.role} replica`);
    return `${replicas} of ${counted(pool.tp_size * pool.attention_dp_size * pool.pp_size, "GPU")}${splits.length ? ` (${splits.join(" ")})` : ""}`;
  };
  return pools.map(text).join(" + ");
}

/** How far to trust a deployment or a simulation. */
export function trustOf({ validated, unchecked, borrowed, extrapolated_share: share }) {
  return [
    borrowed && badge("borrowed", "warning", TERMS.borrowed),
    validated
      ? badge("validated", "good", TERMS.validated)
      : badge("unvalidated", "warning", `No real run has checked ${unchecked.join("; ")}.`),
    badge(`${percent(share)} extrapolated`, share < NOTABLE_SHARE ? "info" : "warning", TERMS.extrapolated),
  ];
}

export function latencyTile({ name, latency_ms: value, low_ms: low, high_ms: high, limit_ms: limit }) {
  const words = LATENCIES[name.split(" ").at(-1)];
  const range = `${number(low)} to ${number(high)}${limit ? `; limit ${number(limit, 6)}` : ""}`;
  return tile(
    words ? `${name}: ${words}` : name,
    number(value),
    "ms",
    intervalBar({ value, low, high, limit }),
    range,
    limit && high > limit && badge("could miss the limit", "warning"),
  );
}

export const servesTile = ({ requests_per_s, tokens_per_s_per_gpu }) =>
  tile("Serves", number(requests_per_s), "requests / s", `${number(tokens_per_s_per_gpu)} output tokens / s a GPU`);

/** Each of `choices` is a deployment with its id. */
export function deploymentTable(label, choices, inspect) {
  const names = [...new Set(choices.flatMap(({ latencies }) => latencies.map(({ name }) => name)))];
  const latency = (name) => (each) => {
    const found = each.latencies.find((statistic) => statistic.name === name);
    return found && [number(found.latency_ms), under(`${number(found.low_ms)} to ${number(found.high_ms)}`)];
  };
  const cost = (each) =>
    each.cost_per_hour && [
      el("b", {}, money(each.cost_per_hour)),
      under(`${money(each.cost_per_million_tokens)} / M tokens`),
    ];
  const opener = (each) =>
    Object.assign(
      button("Inspect", () => inspect(each.id)),
      { ariaLabel: `Inspect ${gpusOf(each)}, ${poolsOf(each)}, ${engineOf(each)}` },
    );
  const typesDiffer = new Set(choices.map(typesOf)).size > 1;
  const lines = [engineOf, poolsOf, ...(typesDiffer ? [typesOf] : [])];
  const columns = [
    ["Deployment", (each) => [el("b", {}, gpusOf(each)), lines.map((line) => under(line(each)))], "name"],
    ["Cost an hour", cost, "figure"],
    ...names.map((name) => [`${name}, ms`, latency(name), "figure"]),
    ["Output tokens / s a GPU", (each) => number(each.tokens_per_s_per_gpu), "figure"],
    ["Evidence", trustOf, "badges"],
    ["", opener, "action"],
  ];
  return table(label, columns, choices, "stacked");
}
