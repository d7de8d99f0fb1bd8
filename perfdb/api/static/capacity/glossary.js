// The words of a capacity answer, for those who have not read the manual.

import { el } from "../lib/dom.js";
import { fold } from "../lib/parts.js";

export const TERMS = {
  TTFT: "Time to first token: from a request's arrival, through the queue and its prompt.",
  TPOT: "Time per output token: a request's mean time for each token after its first.",
  ITL: "Inter-token latency: each gap between two tokens of a request. A prompt in the same step makes it long.",
  "p50, p90, p99": "The latency that 50%, 90% or 99% of requests stay within.",
  replica: "One copy of the model, on GPUs of its own.",
  aggregated: "Each replica both reads prompts (prefill) and writes tokens (decode).",
  disaggregated: "Prefill replicas read the prompts, and send their cache to decode replicas.",
  "tp, pp": "The GPUs of a replica that share each layer (tensor parallelism), and its stages of layers (pipeline).",
  dp: "The groups of a replica's GPUs that each run attention for their own requests.",
  "ep, moe_tp": "The GPUs that share the set of experts, and those that share each expert.",
  cache: "The GPU memory that holds the keys and values of running requests.",
  preemption: "A running request is put back in the queue, because the cache is full.",
  rejected: "A request is turned away if it is longer than max_model_len, or can never fit in the cache.",
  calibration: "A correction of the predictions, fitted to benchmarks of a real server.",
  validated: "Real runs have checked this kind of model, GPU and engine, with the features in use.",
  unvalidated: "No real run has checked some of that.",
  extrapolated: "The share of GPU time that is predicted beyond the measured shapes.",
  borrowed: "Some of its tables are estimated from other GPUs.",
};

export function glossary() {
  const entries = Object.entries(TERMS).map(([term, meaning]) => [el("dt", {}, term), el("dd", {}, meaning)]);
  return fold("What these words mean", el("dl", { className: "glossary" }, entries));
}
