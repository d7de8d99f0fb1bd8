// The parts that panels are made of. Text only ever enters the page as text nodes.

export function el(tag, props = {}, ...children) {
  const node = Object.assign(document.createElement(tag), props);
  node.append(...children.flat().filter((child) => child != null));
  return node;
}

export function address(route, params = {}) {
  const url = new URL(route, document.baseURI);
  url.search = new URLSearchParams(Object.entries(params).filter(([, value]) => (value ?? "") !== ""));
  return url.href;
}

/** A GET with `params`, or a POST with `body`. Throws the server's refusal. */
export async function api(route, { params, body } = {}) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(route, params), post).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.error?.message ?? `The server answered ${response.status}.`);
  return answer;
}

/** The command that makes the same request as `api`. */
export function curl(route, { params, body } = {}) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const post = body ? ` -H 'Content-Type: application/json' -d ${quote(JSON.stringify(body))}` : "";
  const code = el("code", {}, `curl ${quote(address(route, params))}${post}`);
  const copy = () => {
    getSelection().selectAllChildren(code);
    document.execCommand("copy"); // navigator.clipboard is missing over plain HTTP
  };
  return el("div", { className: "command" }, code, el("button", { onclick: copy }, "Copy"));
}

/** A menu. Options are values, or [value, text] pairs. */
export function choice(name, options, value, update, label = name) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]).map(String));
  const select = el(
    "select",
    { name, disabled: pairs.length < 2, onchange: () => update({ [name]: select.value }) },
    pairs.map(([option, text]) => el("option", { value: option, selected: option === String(value) }, text)),
  );
  return el("label", {}, label, select);
}

export function input(name, value, update, props = {}) {
  const box = el("input", { name, value: value ?? "", onchange: () => update({ [name]: box.value }), ...props });
  return el("label", {}, name, box);
}

export const heading = (text) => el("h2", {}, text);

export const notes = (texts) => el("ul", { className: "notes" }, texts.map((text) => el("li", {}, text)));

export const number = (value) => Number(value.toPrecision(4)).toLocaleString("en", { maximumFractionDigits: 12 });

export function table(rows) {
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const text = (value) => {
    if (typeof value === "number" && !Number.isInteger(value)) return number(value);
    if (Array.isArray(value)) return value.map(text).join("; ");
    if (value && typeof value === "object") return Object.entries(value).map(([k, v]) => `${k}=${text(v)}`).join(", ");
    return String(value ?? "");
  };
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, text(cell))));
  const body = rows.map((row) => line("td", columns.map((name) => row[name])));
  return el("div", { className: "table" }, el("table", {}, line("th", columns), body));
}

/** Plotly reads tags in any text. */
export const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

let plotly;

/** Plotly is large, so it loads with the first chart. */
function loadPlotly() {
  return (plotly ??= new Promise((onload, reject) => {
    const onerror = () => {
      plotly = null;
      reject(new Error("The server cannot be reached."));
    };
    document.head.append(el("script", { src: "explorer/plotly.js", onload, onerror }));
  }));
}

/** A Plotly figure, which is drawn once it is in the page and has a width. */
export function chart(figure) {
  const node = el("div", { className: "chart" });
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]] };
  node.draw = () =>
    loadPlotly().then(
      () => node.isConnected && Plotly.newPlot(node, figure.data, { height: 440, ...figure.layout }, config),
      (error) => node.append(error.message),
    );
  return node;
}
