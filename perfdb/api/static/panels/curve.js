import { figureView, pick } from "../series.js";

export default {
  title: "Curves",
  order: 10,
  group: "series",
  render(context) {
    const picked = pick(context.series.filter((each) => each.rows), context.state, context.update);
    return figureView("curve", picked, context, { x: "across", by: "a line for each" });
  },
};
