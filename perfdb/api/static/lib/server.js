// Requests to the server.

import { stated } from "./links.js";

const PROGRESS = "application/x-ndjson"; // a slow route then sends a line a second, and last its result

/** A refusal that the user can act on. Each of `remedies` is a button's text, and the changes that it makes. */
export class Refusal extends Error {
  constructor(message, remedies = []) {
    super(message);
    this.remedies = remedies;
  }
}

export function address(route, params = {}) {
  const url = new URL(route, document.baseURI);
  url.search = new URLSearchParams(stated(params));
  return url.href;
}

/** A GET with `params`, or a POST of `body` or `file`. Aborting `signal` stops the server's work too. */
export async function api(route, request = {}) {
  const { params, body, file, signal, onProgress, token } = request;
  const headers = { Accept: `${PROGRESS}, application/json`, ...(body && { "Content-Type": "application/json" }) };
  // A header holds bytes, and the server reads them as UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const sent = { method: body || file ? "POST" : "GET", body: file ?? JSON.stringify(body), headers, signal };
  let reply;
  try {
    const response = await fetch(address(route, params), sent);
    const waitS = Number(response.headers.get("Retry-After"));
    reply = !response.ok && waitS ? { waitS } : await replyOf(response, onProgress);
  } catch {
    reply = { error: { message: "The server cannot be reached." } };
  }
  signal?.throwIfAborted();
  if (reply.waitS) {
    onProgress?.({ state: "busy" });
    await new Promise((resume) => setTimeout(resume, 1000 * reply.waitS));
    return api(route, request);
  }
  if (reply.error) throw Object.assign(new Error(reply.error.message), { code: reply.error.code ?? "unavailable" });
  return reply.result;
}

async function replyOf(response, onProgress) {
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    return { error: body?.error ?? { message: `The server answered ${response.status}.` } };
  }
  if (!response.headers.get("Content-Type")?.startsWith(PROGRESS)) return { result: await response.json() };
  for await (const line of linesOf(response)) {
    const message = JSON.parse(line);
    if (!message.progress) return message;
    onProgress?.(message.progress);
  }
  return { error: { message: "The server stopped before it had answered." } };
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines;
  }
}

export const quoted = (text) => (/^[\w.,:/=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** The command that makes the same request as `api`. */
export function curl(route, { params, body } = {}) {
  const post = body ? ` -H 'Content-Type: application/json' -d ${quoted(JSON.stringify(body))}` : "";
  return `curl ${quoted(address(route, params))}${post}`;
}
