import { HitctlError } from "../../../common/errors.ts";
import type { ListOptions } from "../../../counting/backend.ts";
import type { EventInfo } from "../../../query/event.ts";
import { withElf } from "../../../symbols/elf.ts";
import { findBinary } from "../../../symbols/find-binary.ts";
import { neededLibraries } from "../../../symbols/libraries.ts";
import { runningApps } from "./protocol/run-directory.ts";
import { catalogOfProcess, isTracerLibrary } from "./tracepoints/catalog.ts";
import type { Pattern } from "./tracepoints/pattern.ts";
import { tracepointsOf } from "./tracepoints/providers.ts";
import { addTracepoint, eventInfo, type Catalog } from "./tracepoints/tracepoint.ts";

const MAX_LIBRARIES = 1024;

/** The catalogs of a file and the libraries that it links to, but for the tracer's library, which every program has. */
function catalogsOfProgram(program: string): Catalog[] {
  const paths = new Set([program]);
  const catalogs: Catalog[] = [];
  for (const path of paths) {
    withElf(path, (elf) => {
      if (elf.bits !== 64) {
        throw new HitctlError("BAD_BINARY", `${path} is a 32-bit program`, {
          hint: "the ust back end counts 64-bit programs",
        });
      }
      if (path === program && elf.sections.length === 0) {
        throw new HitctlError("BAD_BINARY", `${path} has no section headers, so its tracepoints cannot be found`, {
          hint: "it is cut off, or was stripped of them; use a complete copy",
        });
      }
      catalogs.push(tracepointsOf(elf));
      for (const library of neededLibraries(elf)) {
        if (paths.size < MAX_LIBRARIES && !isTracerLibrary(library.path)) paths.add(library.path);
      }
    });
  }
  return catalogs;
}

/** With no binary, the tracepoints of the running programs that a named counter would reach. */
export function list(pattern: Pattern, { binary, directory }: ListOptions): EventInfo[] {
  const catalogs =
    binary === undefined
      ? runningApps().map(({ pid }) => catalogOfProcess(pid).catalog)
      : catalogsOfProgram(findBinary(binary, directory));
  const all: Catalog = new Map();
  for (const catalog of catalogs) for (const [name, tracepoint] of catalog) addTracepoint(all, name, tracepoint);
  const names = [...all.keys()].filter(pattern.matches).sort();
  return names.map((name) => eventInfo(name, all.get(name)?.fields));
}
