import { calibrateAnswer } from "../capacity/calibration.js";
import { estimateAnswer } from "../capacity/estimate.js";
import { capacityForm } from "../capacity/form.js";
import { planAnswer } from "../capacity/plan.js";
import { editQuestion, readQuestion } from "../capacity/question.js";
import { bodyOf, commandOf } from "../capacity/requests.js";
import { simulateAnswer } from "../capacity/simulation.js";
import { readTrace } from "../capacity/uploads.js";
import { Refusal } from "../lib/server.js";

const ANSWERS = { plan: planAnswer, simulate: simulateAnswer, estimate: estimateAnswer, calibrate: calibrateAnswer };

export default {
  title: "Capacity",
  order: 10,
  pauseMs: 900, // a search is too costly to start at every key
  edit: editQuestion,
  form: capacityForm,
  command: commandOf,
  async answer(view, ask, signal) {
    if (!view.facts.isRead) view.settle(await readQuestion(view, ask));
    view.facts.isRead = true;
    const needsTables = view.state.view !== "calibrate" && !view.state.calibration;
    if (needsTables && !Object.keys(view.catalog.capacity.platforms).length) {
      throw new Refusal(
        "Capacity needs a GPU's tables of matrix products and attention; `perfdb import --bundled` adds some.",
      );
    }
    const body = bodyOf(view.state, view.catalog);
    const trace = view.state.load === "trace" ? await readTrace(view.state.trace, ask) : null;
    view.settle(); // the form describes the trace
    return ANSWERS[view.state.view](view, ask, signal, body, trace);
  },
};
