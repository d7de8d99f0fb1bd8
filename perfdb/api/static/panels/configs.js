import { figureView, pick } from "../series.js";
import { el } from "../ui.js";

export default {
  title: "Best configs",
  order: 30,
  render(context) {
    const tuned = context.series.filter((each) => each.trials);
    if (!tuned.length) return { controls: [], content: [el("p", {}, "There are no trials yet. `perfdb tune` makes them.")] };
    const picked = pick(tuned, context.state, context.update);
    return figureView("configs", picked, context, { x: "across", y: "up", color: "show" });
  },
};
