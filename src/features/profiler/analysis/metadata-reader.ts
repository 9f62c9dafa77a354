import { HitctlError } from "../../../common/errors.ts";
import type { InputFile } from "../../../symbols/input-file.ts";
import { addressOf, type FunctionRange } from "../../../symbols/addresses/function-table.ts";
import type { FileIdentity } from "../../../symbols/addresses/mapped-file.ts";
import type { SourcePlace } from "../../../symbols/dwarf/source-lines.ts";
import { METADATA_VERSION } from "../../../backends/sampling/metadata-format.ts";
import type {
  EndRecord,
  HeaderRecord,
  NamesRecord,
  SavedFunction,
} from "../../../backends/sampling/metadata-format.ts";
import { linesOf, parseLine, parseRecord } from "./metadata-records.ts";

interface SavedNames {
  functions: FunctionRange[];
  places: Map<number, SourcePlace[]>;
}

/** What must be known before the first sample, though the recorder learns most of it last. */
export interface Metadata {
  file: InputFile;
  header: HeaderRecord;
  /** The first sample's address, which shows whether the two files belong together. */
  firstAddress: bigint | undefined;
  /** By pid; the kernel's are under null. */
  functions: Map<number | null, FunctionRange[]>;
  /** Those of files, by `namesKey`. */
  names: Map<string, SavedNames>;
  /** Undefined unless the recording finished. */
  end: EndRecord | undefined;
}

export const namesKey = ({ path, build_id, stamp }: FileIdentity & { path: string }): string =>
  `${build_id ?? ""} ${stamp ?? ""} ${path}`;

const functionOf = ([start, size, name]: SavedFunction): FunctionRange => ({ start: addressOf(start), size, name });

function addNames(all: Metadata["names"], record: NamesRecord): void {
  const names: SavedNames = all.get(namesKey(record)) ?? { functions: [], places: new Map() };
  all.set(namesKey(record), names);
  for (const saved of record.functions) names.functions.push(functionOf(saved));
  for (const [offset, places] of record.lines) {
    names.places.set(
      addressOf(offset),
      places.map(([file, line, inlined]) => ({ file, line, inlined: inlined ?? undefined })),
    );
  }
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
  const metadata: Metadata = {
    file,
    header,
    firstAddress: undefined,
    functions: new Map(),
    names: new Map(),
    end: undefined,
  };
  for (const line of linesOf(file)) {
    // These are nearly all of the file, and are parsed when their samples are read.
    if (line.startsWith('{"type":"stack"')) continue;
    if (metadata.firstAddress !== undefined && line.startsWith('{"type":"samples"')) continue;
    const record = parseRecord(line);
    if (typeof record === "string") continue;
    if (record.type === "samples") metadata.firstAddress ??= BigInt(`0x${record.first}`);
    if (record.type === "end") metadata.end = record;
    if (record.type === "names") addNames(metadata.names, record);
    if (record.type !== "symbols") continue;
    const functions = metadata.functions.get(record.pid ?? null) ?? [];
    for (const saved of record.functions) functions.push(functionOf(saved));
    metadata.functions.set(record.pid ?? null, functions);
  }
  return metadata;
}
