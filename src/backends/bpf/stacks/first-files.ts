/** The files that get their tables before a rule begins to count, so that its first stacks are whole. */
import { closingAfter } from "../../../common/cleanup.ts";
import { isCLibrary } from "../../../symbols/addresses/code-file.ts";
import { openPlain } from "../../../symbols/addresses/mapped-file.ts";
import { findBinary } from "../../../symbols/find-binary.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { startupLibraries } from "../../../symbols/libraries.ts";
import { codeRunBy, reach } from "../../../symbols/running-code.ts";
import { processesIn } from "../../../targets/members.ts";
import { filesOf, type PreparedRule } from "../probes/prepare.ts";
import type { StackFiles } from "./files.ts";

const SHEBANG_BYTES = 256;

/** The program that a command's first word runs, and for a script its interpreter, with the one that env would run. */
function programsOf(name: string, directory: string): string[] {
  const find = (word: string | undefined): string[] => (word && ifReadable(() => [findBinary(word, directory)])) || [];
  const [path = ""] = find(name);
  const file = openPlain(path);
  const start = file && closingAfter(file, () => ifReadable(() => file.read(0, SHEBANG_BYTES).toString()));
  const [, interpreter, argument] = /^#![ \t]*(\S+)[ \t]*(\S*)/.exec(start ?? "") ?? [];
  if (interpreter === undefined) return find(name);
  return [...find(interpreter), ...find(interpreter.endsWith("/env") ? argument : undefined)];
}

export function loadFirstFiles(files: StackFiles, prepared: PreparedRule): void {
  const { program, directory, scope, members = [] } = prepared.query;
  files.addVdso();
  const pids = program === undefined ? [...processesIn(scope), ...members].filter((pid) => pid !== process.pid) : [];
  const running = [...codeRunBy(pids), ...codeRunBy([process.pid]).filter(({ path }) => isCLibrary(path))];
  for (const code of new Map(running.map((one) => [`${one.device} ${one.inode}`, one])).values()) {
    const place = reach(code)?.path;
    if (place !== undefined) files.add(place, code.path, `/proc/${code.pid}/root`);
  }
  const probed = filesOf(prepared).map(({ path }) => path);
  for (const path of [...(program === undefined ? [] : programsOf(program, directory)), ...probed]) {
    const known = running.find((code) => path.endsWith(code.path))?.path ?? path;
    files.add(path, known);
    for (const library of startupLibraries(path)) files.add(library.path, library.path);
  }
}
