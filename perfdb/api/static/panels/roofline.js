import { figureView, pick } from "../series.js";

export default {
  title: "Roofline",
  order: 20,
  group: "series",
  render(context) {
    const picked = pick(context.series.filter((each) => each.rows), context.state, context.update);
    return figureView("roofline", picked, context, {});
  },
};
