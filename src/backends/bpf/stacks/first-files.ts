/** The files that get their tables before a rule begins to count, so that its first stacks are whole. */
import { accessSync, constants, realpathSync } from "node:fs";
import { resolve } from "node:path";
import { closingAfter } from "../../../common/cleanup.ts";
import { isCLibrary } from "../../../symbols/addresses/code-file.ts";
import { openPlain } from "../../../symbols/addresses/mapped-file.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { directoriesIn, startupLibraries } from "../../../symbols/libraries.ts";
import { codeRunBy, reach, statusOf } from "../../../symbols/running-code.ts";
import { processesIn } from "../../../targets/members.ts";
import { filesOf, type PreparedRule } from "../probes/prepare.ts";
import type { StackFiles } from "./files.ts";

const SHEBANG_BYTES = 256;

/** Of a command line, so many words are taken for programs. */
const MAX_WORDS = 64;

const isRunnable = (path: string): boolean => ifReadable(() => accessSync(path, constants.X_OK) ?? true) === true;

/** The programs that some of a command's words name, as with `timeout 5 ./app` or `sh -c 'ls | wc'`. */
function programsAmong(words: readonly string[], directory: string): string[] {
  const searched = directoriesIn(process.env.PATH);
  const names = [...new Set(words.flatMap((word) => [word, ...word.split(/[\s;|&()`"']+/)]))].filter((name) =>
    /^[^-]/.test(name),
  );
  return names.slice(0, MAX_WORDS).flatMap((name) => {
    const places = (name.includes("/") ? [""] : searched).map((place) => resolve(directory, place, name));
    const path = places.find((place) => statusOf(place)?.isFile() && isRunnable(place));
    return (path && ifReadable(() => realpathSync(path))) ?? [];
  });
}

/** For a script: its interpreter, with the one that env would run. */
function interpretersOf(path: string, directory: string): string[] {
  const file = openPlain(path);
  const start = file && closingAfter(file, () => ifReadable(() => file.read(0, SHEBANG_BYTES).toString()));
  return programsAmong(/^#!(.*)/.exec(start ?? "")?.slice(1) ?? [], directory);
}

export function loadFirstFiles(files: StackFiles, prepared: PreparedRule): void {
  const { program, programArguments = [], directory, scope, members = [] } = prepared.query;
  files.addVdso();
  const pids = program === undefined ? [...processesIn(scope), ...members].filter((pid) => pid !== process.pid) : [];
  const running = [...codeRunBy(pids), ...codeRunBy([process.pid]).filter(({ path }) => isCLibrary(path))];
  for (const code of new Map(running.map((one) => [`${one.device} ${one.inode}`, one])).values()) {
    const place = reach(code)?.path;
    if (place !== undefined) files.add(place, code.path, `/proc/${code.pid}/root`);
  }
  const probed = filesOf(prepared).map(({ path }) => path);
  const programs = program === undefined ? [] : programsAmong([program, ...programArguments], directory);
  for (const path of new Set([...programs, ...programs.flatMap((one) => interpretersOf(one, directory)), ...probed])) {
    const known = running.find((code) => path.endsWith(code.path))?.path ?? path;
    files.add(path, known);
    for (const library of startupLibraries(path)) files.add(library.path, library.path);
  }
}
