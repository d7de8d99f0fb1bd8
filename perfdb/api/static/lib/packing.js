// A link holds a long value compressed. Browsers reload no link of over 2 MB, which a config that lists each expert passes.

const LONG = 8000; // characters; the usual config.json is shorter, and stays readable
const PACKED = "gzip:"; // before the compressed text, in base64
const KEPT = 4; // texts, as each key that is pressed in one makes another
const packs = new Map(); // by their texts

const isLong = (value) => value?.length > LONG && !value.startsWith(PACKED);

const piped = (part, stream) => new Response(new Blob([part]).stream().pipeThrough(stream));

function keep(text, packed) {
  packs.set(text, packed);
  if (packs.size > KEPT) packs.delete(packs.keys().next().value);
}

/** Returns the value as a link holds it. A long one is blank until `pack` has seen it. */
export const linked = (value) => (isLong(value) ? (packs.get(value) ?? "") : value);

/** Compresses the state's long values, and tells whether any was new. */
export async function pack(state) {
  const texts = Object.values(state).filter((value) => isLong(value) && !packs.has(value));
  for (const text of texts) {
    const bytes = new Uint8Array(await piped(text, new CompressionStream("gzip")).arrayBuffer());
    keep(text, PACKED + btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")));
  }
  return texts.length > 0;
}

/** Returns the text of one of a link's values. It throws if the link was cut short. */
export async function unpacked(value) {
  if (!value.startsWith(PACKED)) return value;
  const bytes = Uint8Array.from(atob(value.slice(PACKED.length)), (letter) => letter.charCodeAt(0));
  const text = await piped(bytes, new DecompressionStream("gzip")).text();
  keep(text, value);
  return text;
}
