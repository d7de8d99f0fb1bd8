// The GPUs that a plan's answer needs in each hour of a long trace.

import { chart } from "../lib/charts.js";
import { money, number, percent } from "../lib/format.js";
import { badge, card, fold, hint, table, tile, tiles } from "../lib/parts.js";

const TITLE = "GPUs by the hour";

export function scheduleCard({ schedule, schedule_figure: figure }) {
  if (!schedule) return null;
  const { gpu_hours: used, peak_gpu_hours: peak, saved_gpu_hours: saved, saved_cost: savedCost } = schedule;
  const column = (title, name) => [title, (hour) => hour[name] !== null && number(hour[name]), "figure"];
  const columns = [
    ["Hour", ({ hour }) => String(hour)],
    column("Requests / s", "requests_per_s"),
    column("Prefill replicas", "prefill_replicas"),
    column("Replicas", "replicas"),
    column("GPUs", "gpus"),
    column("Running, a replica", "running_requests"),
    ["", (hour) => !hour.meets_limits && badge("misses the limits", "bad")],
  ];
  return card(
    TITLE,
    tiles(
      tile("With scaling", number(used), "GPU-hours", `with ${number(schedule.startup_s)} s for a replica to start`),
      tile(
        "Saved",
        percent(saved / peak),
        `of ${number(peak)} GPU-hours`,
        savedCost !== null && `The saving is worth ${money(savedCost)}.`,
      ),
      schedule.scale_at_running_requests !== null &&
        tile("Scale at", number(schedule.scale_at_running_requests), "running requests", "a replica, on average"),
    ),
    chart(figure, TITLE),
    hint(schedule.method),
    fold("The hours as a table", table(TITLE, columns, schedule.hours)),
  );
}
