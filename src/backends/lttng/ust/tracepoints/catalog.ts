/** The tracepoints of a process, read from the files that it has mapped. Its tracer cannot list them in time. */
import { statSync } from "node:fs";
import { withElf } from "../../../../symbols/elf.ts";
import { ifReadable } from "../../../../symbols/input-file.ts";
import { tracepointsOf } from "./providers.ts";
import { addTracepoint, type Catalog } from "./tracepoint.ts";
import { codeMappings } from "../../../../sys/proc.ts";

const MAX_CACHED_FILES = 4096;

export const isTracerLibrary = (path: string): boolean => path.includes("/liblttng-ust.so.1");

const byFile = new Map<string, Catalog | undefined>();

/** Undefined unless `path` is the file with that inode, and can be read. */
function catalogOfFile(path: string, inode: string | undefined): Catalog | undefined {
  const status = ifReadable(() => statSync(path, { bigint: true }));
  if (!status?.isFile() || (inode !== undefined && String(status.ino) !== inode)) return undefined;
  const id = `${status.dev}:${status.ino}:${status.size}:${status.ctimeNs}`;
  if (byFile.size >= MAX_CACHED_FILES) byFile.clear();
  const catalog = byFile.get(id) ?? ifReadable(() => withElf(path, tracepointsOf));
  byFile.set(id, catalog);
  return catalog;
}

/** `complete` is false if some file could not be read, as when it was replaced on disk. */
export function catalogOfProcess(pid: number, { withTracer = true } = {}): { catalog: Catalog; complete: boolean } {
  const catalog: Catalog = new Map();
  const mappings = codeMappings(pid, "utf8");
  let complete = mappings.length > 0;
  for (const { start, end, inode, path } of mappings) {
    if (!path.startsWith("/") || (!withTracer && isTracerLibrary(path))) continue;
    const found =
      catalogOfFile(path, inode) ??
      catalogOfFile(`/proc/${pid}/map_files/${start.toString(16)}-${end.toString(16)}`, undefined) ??
      catalogOfFile(`/proc/${pid}/exe`, inode) ??
      // On a layered file system, older kernels give the inode of the layer beneath.
      catalogOfFile(`/proc/${pid}/root${path}`, undefined);
    complete &&= found !== undefined;
    for (const [name, tracepoint] of found ?? []) addTracepoint(catalog, name, tracepoint);
  }
  return { catalog, complete };
}

/** Every tracepoint name in the files read so far, for "did you mean" hints. */
export const namesReadSoFar = (): string[] => [...byFile.values()].flatMap((catalog) => [...(catalog?.keys() ?? [])]);
