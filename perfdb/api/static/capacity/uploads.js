// The user's traces and results. They stay in this page: a link holds only their names, and the server keeps no file.

import { counted, number } from "../lib/format.js";
import { Refusal } from "../lib/server.js";

const uploads = new Map(); // by the route that reads them, and their names

const [TRACE, RESULTS] = ["explorer/trace", "explorer/results"];
const keyOf = (route, names) => `${route} ${names}`;

/** Returns what the state calls them. */
function keep(route, files) {
  const names = files.map(({ name }) => name).join(", ");
  uploads.set(keyOf(route, names), { files });
  return names;
}

export const keepTrace = (files) => keep(TRACE, files);

export const keepResults = (files) => keep(RESULTS, files);

export const namesOfResults = (names) => uploads.get(keyOf(RESULTS, names))?.files.map(({ name }) => name);

/** Its requests and their mean lengths, and an id that no other contents have. */
export async function readTrace(name, ask) {
  if (!name) throw new Refusal("Choose a file of requests in the form.");
  const [trace] = await read(TRACE, name, ask);
  return trace;
}

/** The runs in all the files. */
export async function readResults(names, ask) {
  if (!names)
    throw new Refusal("Describe the server that you measured, and choose its benchmark results, in the form.");
  await read(RESULTS, names, ask);
  return runsRead(names);
}

export const runsRead = (names) => uploads.get(keyOf(RESULTS, names))?.read?.flatMap(({ runs }) => runs) ?? [];

async function read(route, names, ask) {
  const kept = uploads.get(keyOf(route, names));
  if (!kept) throw new Refusal(`This question is about ${names}, and a link holds no file. Choose it in the form.`);
  if (kept.read) return kept.read;
  const replies = [];
  for (const file of kept.files) replies.push(await upload(route, file, ask)); // a server queues few at once
  return (kept.read = replies);
}

async function upload(route, file, ask) {
  const { name, size, lastModified } = file;
  try {
    await file.slice(0, 1).arrayBuffer(); // a failed upload would look like a lost server
  } catch {
    throw new Refusal(`The file ${name} has changed or moved since it was chosen. Choose it again.`);
  }
  return { ...(await ask(route, { params: { name }, file })), id: [name, size, lastModified] };
}

export function traceHint(name) {
  const read = uploads.get(keyOf(TRACE, name))?.read?.[0];
  if (!read)
    return "CSV, JSONL or Parquet, with arrival_s, isl and osl, and perhaps session_id; or a public log, such as Mooncake's";
  const rate = read.duration_s ? `, ${number((read.count - 1) / read.duration_s)} a second` : "";
  return `${name}: ${counted(read.count, "request")}${rate}, with a mean of ${number(read.isl)} prompt and ${number(read.osl)} output tokens`;
}
