/** Reads the metadata file line by line, and trusts nothing in it. */
import { TPROF_MAXCOUNTERS } from "../../../abi/tprof.ts";
import { RECORD_SIZES } from "../../../counting/sampler.ts";
import type { InputFile } from "../../../symbols/input-file.ts";
import { MAX_STACK_DEPTH, STACK_IDS, type MetadataRecord } from "../../../backends/sampling/metadata-format.ts";

const CHUNK_BYTES = 64 * 1024;
const MAX_LINE_BYTES = 8 * 1024 * 1024;

type Check = (value: unknown) => boolean;

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;
const text: Check = (value) => typeof value === "string";
const matching =
  (pattern: RegExp): Check =>
  (value) =>
    typeof value === "string" && pattern.test(value);
const hex = matching(/^[0-9a-f]{1,16}$/);
const below =
  (limit: number): Check =>
  (value) =>
    typeof value === "number" && Number.isInteger(value) && value >= 0 && value < limit;
const id = below(2 ** 32);
const count = below(2 ** 53);
const optional =
  (check: Check): Check =>
  (value) =>
    value === undefined || value === null || check(value);
const listOf =
  (check: Check, maxLength = Infinity): Check =>
  (value) =>
    Array.isArray(value) && value.length <= maxLength && value.every(check);

function shaped(members: Record<string, Check>): Check {
  const checks = Object.entries(members);
  return (value) => isObject(value) && checks.every(([name, check]) => check(value[name]));
}

const file = { path: text, build_id: optional(text), stamp: optional(text) };
const functions = listOf(shaped({ 0: hex, 1: count, 2: text }));

const checksByType: Record<MetadataRecord["type"], Check> = {
  "hitctl-profile": shaped({
    version: count,
    backend: text,
    record_size: (value) => RECORD_SIZES.some((size) => size === value),
    boot_id: optional(text),
    events: listOf(shaped({ name: text }), TPROF_MAXCOUNTERS),
  }),
  mapping: shaped({
    pid: id,
    start: hex,
    length: hex,
    offset: hex,
    ...file,
  }),
  fork: shaped({ pid: id, parent: id }),
  exec: shaped({ pid: id }),
  comm: shaped({ pid: id, tid: id, name: text }),
  stack: shaped({ id: below(STACK_IDS), kernel: count, callers: listOf(hex, MAX_STACK_DEPTH) }),
  samples: shaped({ count, first: hex, stacks: optional(listOf(below(STACK_IDS))) }),
  symbols: shaped({ pid: optional(id), functions }),
  names: shaped({
    ...file,
    functions,
    lines: listOf(shaped({ 0: hex, 1: listOf(shaped({ 0: text, 1: count, 2: optional(text) }), MAX_STACK_DEPTH) })),
  }),
  end: shaped({ samples: count, caveats: listOf(shaped({ code: text, message: text })) }),
};

/** Whole lines only. One that is too long ends the file, as an empty line. */
export function* linesOf(file: InputFile): Generator<string> {
  let buffer = Buffer.alloc(CHUNK_BYTES);
  for (let offset = 0; ;) {
    const data = file.readInto(buffer, offset);
    const length = data.lastIndexOf("\n") + 1;
    if (length > 0) yield* data.toString("utf8", 0, length - 1).split("\n");
    else if (data.length < buffer.length) return;
    else if (buffer.length >= MAX_LINE_BYTES) return yield "";
    else buffer = Buffer.alloc(buffer.length * 2);
    offset += length;
  }
}

export function parseLine(line: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(line);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** A later hitctl may add types without changing the version, so those are passed over as "unknown". */
export function parseRecord(line: string): MetadataRecord | "unknown" | "damaged" {
  const value = parseLine(line);
  if (typeof value?.type !== "string") return "damaged";
  if (!Object.hasOwn(checksByType, value.type)) return "unknown";
  return checksByType[value.type as MetadataRecord["type"]](value) ? (value as unknown as MetadataRecord) : "damaged";
}
