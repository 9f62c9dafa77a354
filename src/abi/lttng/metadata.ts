/** Event declarations in a trace's CTF 1.8 metadata: the only place where the tracer tells an event's fields. */
import { bytes, packed, u32, u8 } from "../layout.ts";

/** Sizes are in bits, and include the header. */
const packetHeader = packed({
  magic: u32,
  uuid: bytes(16),
  checksum: u32,
  content_size: u32,
  packet_size: u32,
  compression_scheme: u8,
  encryption_scheme: u8,
  checksum_scheme: u8,
  major: u8,
  minor: u8,
});

export const metadataText = (packet: Buffer): string =>
  packet.toString("latin1", packetHeader.size, packetHeader.decode(packet).content_size / 8);

export type DeclaredType = { kind: "integer"; bits: number; signed: boolean } | { kind: "string" | "compound" };
export type DeclaredFields = ReadonlyMap<string, DeclaredType>;

function declaredType(type: string, isArray: boolean): DeclaredType {
  if (type.startsWith("string")) return { kind: isArray ? "compound" : "string" };
  const [, attributes] = /^(?:enum\s*:\s*)?integer\s*\{([^}]*)\}/.exec(type) ?? [];
  if (attributes === undefined) return { kind: "compound" };
  if (isArray) return { kind: attributes.includes("encoding = none") ? "compound" : "string" };
  return { kind: "integer", bits: Number(/size = (\d+)/.exec(attributes)?.[1]), signed: /signed = 1/.test(attributes) };
}

/** The members of a struct, from the text that follows its opening brace. */
function members(body: string): DeclaredFields {
  const fields = new Map<string, DeclaredType>();
  let depth = 0;
  let start = 0;
  for (const { 0: token, index } of body.matchAll(/"(?:[^"\\]|\\.)*"|[{};]/g)) {
    if (token === "{") depth++;
    if (token === "}" && --depth < 0) break;
    if (token !== ";" || depth > 0) continue;
    const statement = body.slice(start, index).trim();
    const [, name, brackets] = /\s_(\w+)\s*(\[[^\]]*\])?$/.exec(statement) ?? [];
    if (name !== undefined) fields.set(name, declaredType(statement, brackets !== undefined));
    start = index + 1;
  }
  return fields;
}

/** Each event's fields, by the event's name. */
export function parseEventFields(metadata: string): Map<string, DeclaredFields> {
  const events = new Map<string, DeclaredFields>();
  for (const block of metadata.split(/^event \{$/m).slice(1)) {
    const [, name, body] = /name = "([^"]*)";.*?fields := struct \{(.*)/s.exec(block) ?? [];
    if (name !== undefined && body !== undefined) events.set(name, members(body));
  }
  return events;
}
