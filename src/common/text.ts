import { isUtf8 } from "node:buffer";

/** Strings read from events keep at most this many bytes. */
export const MAX_STRING_BYTES = 255;

/** Ends a string that was cut. No whole string can end so, because its backslashes are doubled. */
export const CUT_MARK = "\\…";

export const hexEscape = (byte: number): string => `\\x${byte.toString(16).padStart(2, "0")}`;

function sequenceLength(lead: number): number {
  if (lead < 0x80) return 1;
  if (lead < 0xe0) return 2;
  return lead < 0xf0 ? 3 : 4;
}

/** Arbitrary bytes as text, reversibly: a backslash is doubled, and a byte that is not UTF-8 becomes `\xNN`. */
export function textFromBytes(bytes: Buffer): string {
  const decoded = bytes.toString();
  if (!decoded.includes("\ufffd")) return decoded.includes("\\") ? decoded.replaceAll("\\", "\\\\") : decoded;
  let text = "";
  for (let at = 0; at < bytes.length;) {
    const lead = bytes.readUInt8(at);
    const sequence = bytes.subarray(at, at + sequenceLength(lead));
    const valid = isUtf8(sequence);
    text += valid ? sequence.toString().replace("\\", "\\\\") : hexEscape(lead);
    at += valid ? sequence.length : 1;
  }
  return text;
}

/** A string from an event, as keys and captures show it. */
export function eventText(bytes: Buffer, cut = false): string {
  if (!cut && bytes.length <= MAX_STRING_BYTES) return textFromBytes(bytes);
  return textFromBytes(bytes.subarray(0, MAX_STRING_BYTES)) + CUT_MARK;
}

/** `text` as one word of a shell's command line. */
export const shellWord = (text: string): string =>
  /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

export const plural = (count: number | bigint, noun: string, many = `${noun}s`): string =>
  `${count} ${Number(count) === 1 ? noun : many}`;

/** The first few of some names, in order, and how many more there are. */
export function listOf(names: Iterable<string>, few = 3): string {
  const all = [...new Set(names)].sort();
  return all.slice(0, few).join(", ") + (all.length > few ? ` and ${plural(all.length - few, "other")}` : "");
}
