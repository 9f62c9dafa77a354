import { HitctlError } from "../../../common/errors.ts";
import type { InputFile } from "../../../symbols/input-file.ts";
import { addressOf, type FunctionRange } from "../../../symbols/addresses/function-table.ts";
import { METADATA_VERSION, type EndRecord, type HeaderRecord } from "../../../backends/sampling/metadata-format.ts";
import { linesOf, parseLine, parseRecord } from "./metadata-records.ts";

/** What must be known before the first sample, though the recorder learns most of it last. */
export interface Metadata {
  file: InputFile;
  header: HeaderRecord;
  /** The first sample's address, which shows whether the two files belong together. */
  firstAddress: bigint | undefined;
  /** By pid; the kernel's are under null. */
  functions: Map<number | null, FunctionRange[]>;
  /** Undefined unless the recording finished. */
  end: EndRecord | undefined;
}

function headerOf(file: InputFile): HeaderRecord | undefined {
  const [line = ""] = linesOf(file);
  const { type, version } = parseLine(line) ?? {};
  if (type === "hitctl-profile" && typeof version === "number" && version > METADATA_VERSION) {
    const message = `${file.path} has format ${version}, and this hitctl reads up to ${METADATA_VERSION}`;
    const hint = "upgrade hitctl, or move that file away to analyse the samples without it";
    throw new HitctlError("NEWER_FORMAT", message, { hint });
  }
  const record = parseRecord(line);
  return typeof record === "object" && record.type === "hitctl-profile" ? record : undefined;
}

/** Undefined if the file does not start with a header. */
export function readMetadata(file: InputFile): Metadata | undefined {
  const header = file.isRegular ? headerOf(file) : undefined;
  if (!header) return undefined;
  const metadata: Metadata = { file, header, firstAddress: undefined, functions: new Map(), end: undefined };
  for (const line of linesOf(file)) {
    // These are nearly all of the file, and are parsed when their samples are read.
    if (line.startsWith('{"type":"stack"')) continue;
    if (metadata.firstAddress !== undefined && line.startsWith('{"type":"samples"')) continue;
    const record = parseRecord(line);
    if (typeof record === "string") continue;
    if (record.type === "samples") metadata.firstAddress ??= BigInt(`0x${record.first}`);
    if (record.type === "end") metadata.end = record;
    if (record.type !== "symbols") continue;
    const functions = metadata.functions.get(record.pid ?? null) ?? [];
    for (const [start, size, name] of record.functions) functions.push({ start: addressOf(start), size, name });
    metadata.functions.set(record.pid ?? null, functions);
  }
  return metadata;
}
