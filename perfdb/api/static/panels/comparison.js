import { figureView, pick } from "../series.js";
import { heading } from "../ui.js";

export default {
  title: "Compare",
  order: 40,
  group: "series",
  render(context) {
    const { state, update } = context;
    const usable = context.series.filter((each) => each.rows);
    const rivals = (one) => usable.filter((each) => each !== one && each.op_name === one.op_name);
    const comparable = usable.filter((each) => rivals(each).length);
    if (!comparable.length) throw new Error("A comparison needs two series of one op.");
    const first = pick(comparable, state, update);
    const second = pick(rivals(first.chosen), state, update, "candidate.");
    const baseline = { "baseline.op_name": first.fields.op_name }; // its other fields go as shared ones
    const absent = Object.fromEntries(Object.keys(first.fields).map((name) => [`candidate.${name}`, "none"]));
    const both = {
      ...first,
      title: "Baseline",
      controls: [...first.controls, heading("Candidate"), ...second.controls.slice(1)],
      pinned: { ...first.pinned, ...second.pinned },
    };
    return figureView("comparison", both, context, { x: "across" }, { ...baseline, ...absent, ...second.pinned });
  },
};
