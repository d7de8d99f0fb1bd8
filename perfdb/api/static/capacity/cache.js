// What a run's prefix cache gave it, and what a cache of another size would.

import { chart } from "../lib/charts.js";
import { el } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { button, buttons, hint, tile } from "../lib/parts.js";
import { subtask } from "../lib/task.js";

const TIERS = { host_cache_gib: "Try sizes of host cache", kv_cache_tokens: "Try smaller GPU caches" };
const TITLE = "Hits and latency against the cache's size";

/** A load that repeats no prompt has none. */
export function hitsTile(run) {
  const { gpu_cache_hit_rate: gpu, host_cache_hit_rate: host, best_cache_hit_rate: best } = run;
  if (!best) return null;
  return tile(
    "Found in the cache",
    percent(run.cache_hit_rate),
    "of prompt tokens",
    run.deployment.host_cache_gib > 0 && `${percent(gpu)} on the GPU, ${percent(host)} in host memory`,
    `An endless cache would find ${percent(best)}.`,
  );
}

/** It takes a simulation for each size, so only a button starts it. `askCache` gets the figure along one field. */
export function cacheSizes(run, signal, askCache) {
  if (!run.best_cache_hit_rate) return null;
  const task = subtask(signal);
  const draw = (x) => () =>
    task.start(async (ask) => {
      const figure = await askCache(ask, x);
      return [
        el("p", {}, figure.layout.meta.caption.summary),
        chart({ ...figure, layout: { ...figure.layout, height: 520 } }, TITLE),
      ];
    });
  return [
    el("h3", {}, TITLE),
    hint("This simulates the load once for each size."),
    buttons(Object.entries(TIERS).map(([x, text]) => button(text, draw(x)))),
    task.node,
  ];
}
