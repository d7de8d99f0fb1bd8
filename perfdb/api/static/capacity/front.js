// The Pareto front: how much a GPU serves, against how fast each user's tokens come.

import { ALARM, chart, COLORS, GRID, plain } from "../lib/charts.js";
import { card, fold, hint } from "../lib/parts.js";
import { deploymentTable } from "./deployments.js";

export function frontCard(front, best, inspect) {
  const title = "Speed against throughput";
  const kinds = Map.groupBy(front, (each) => `${each.device.replace(/^NVIDIA /, "")}, ${each.framework}, ${each.mode}`);
  const symbols = (points) => points.map(({ validated }) => (validated ? "circle" : "circle-open"));
  const data = [...kinds].map(([name, points], place) =>
    trace(name, points, {
      size: 11,
      symbol: symbols(points),
      line: { width: 2, color: COLORS[place % COLORS.length] },
      color: COLORS[place % COLORS.length],
    }),
  );
  const line = {
    ...trace("front", front),
    mode: "lines",
    line: { color: GRID, width: 2 },
    hoverinfo: "skip",
    hovertemplate: null,
    showlegend: false,
  };
  const answer = trace("the answer", [best], { size: 15, symbol: "star", color: ALARM });
  const axis = (text) => ({
    title: { text },
    rangemode: "tozero",
    gridcolor: GRID,
    zerolinecolor: GRID,
    automargin: true,
  });
  const layout = {
    height: 380,
    showlegend: true,
    hovermode: "closest",
    xaxis: axis("mean time for each later token, ms"),
    yaxis: axis("output tokens / s a GPU"),
  };
  return card(
    title,
    hint(
      "The Pareto front within your limits. Larger batches get more from a GPU, and make each user wait longer. Hollow points are unvalidated. Choose a point to inspect it.",
    ),
    chart({ data: [line, ...data, answer], layout }, title, inspect),
    fold("The front as a table", deploymentTable(title, front, inspect)),
  );
}

function trace(name, points, marker) {
  return {
    name: plain(name),
    mode: "markers",
    marker,
    x: points.map((each) => each.tpot_ms),
    y: points.map((each) => each.tokens_per_s_per_gpu),
    customdata: points.map((each) => each.id),
    text: points.map(({ words }) => [words.hardware, words.engine, words.replicas].map(plain).join("<br>")),
    hovertemplate: "%{text}<br>%{x:.3g} ms a token, %{y:,.0f} tokens a second a GPU<extra></extra>",
  };
}
