/** What the files that a rule's scope ran say about its count. */
import { basename } from "node:path";
import { groupBy } from "../../../common/collections.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { isNamesake } from "../../../symbols/library-name.ts";
import { judgeUnprobed, notPlaced, otherCopy, type FileDoubt, type ProbedCode } from "../../../symbols/probed-code.ts";
import { codeRunBy, processesIn, statusOf } from "../../../symbols/running-code.ts";
import { fileKey, MAX_UNRELATED_FILES, Verdict, type SeenFile, type SeenFiles } from "./seen-files.ts";

/** What a named object keeps of one rule's watch. */
export interface WatchRecord {
  codes: ProbedCode[];
  /** About processes that were running when the rule was attached, or at the last reset. */
  doubts: FileDoubt[];
}

export const notFollowed = (path: string): FileDoubt => ({
  code: "not_followed",
  message: `a new process ran ${path} without its return probes, which before Linux 6.13 go into one process at a time`,
  path,
});

export const unraised = (path: string): FileDoubt =>
  notPlaced(
    path,
    "the kernel raises the wrong copy of its semaphores; link it with -z separate-loadable-segments, or attach once it runs",
  );

/** A path that opens the file here, as it was when it ran. */
function findAgain({ key, path, pid }: SeenFile): string | undefined {
  const { size, mtime } = fileKey.decode(key);
  return [path, `/proc/${pid}/root${path}`].find((candidate) => {
    const status = statusOf(candidate);
    return status?.size === size && status.mtimeMs / 1000n === mtime;
  });
}

function doubtsAbout(file: SeenFile, codes: readonly ProbedCode[]): FileDoubt[] {
  const { path, verdict, ran, missed, misplaced } = file;
  if (!ran) return [];
  if (!(verdict & Verdict.PROBED)) return judgeUnprobed(codes, path, () => findAgain(file));
  if (misplaced) return [notPlaced(path, "the kernel puts none in a mapping that is writable or shared")];
  if (!missed) return [];
  if (verdict & Verdict.SEMAPHORES) return [unraised(path)];
  if (verdict & Verdict.PER_PROCESS) return [notFollowed(path)];
  const late = codes.filter(({ names }) => isNamesake(names, basename(path)));
  return late.map((code) => otherCopy(code, path, "before it was probed"));
}

export interface WatchReading {
  caveats: Caveat[];
  /** Starts afresh, as at a reset, and returns the doubts that still hold because their files still run. */
  restart(): FileDoubt[];
}

/** Past this many, the files of one kind of doubt are not named. */
const MAX_NAMED = 8;

export function readWatch(seen: SeenFiles, { codes, doubts: standing }: WatchRecord): WatchReading {
  const files = seen.files();
  const { lostRelated, lostUnrelated, missedFork } = seen.status();
  const probed = files.filter(({ verdict }) => verdict & Verdict.PER_PROCESS).map(({ path }) => path);
  const forks = missedFork
    ? (probed.length > 0 ? probed : codes.map(({ names }) => names.at(-1) ?? "")).map(notFollowed)
    : [];
  const doubts = [...standing, ...files.flatMap((file) => doubtsAbout(file, codes)), ...forks];
  const distinct = [...new Map(doubts.map((doubt) => [doubt.message, doubt])).values()];
  const named = [...groupBy(distinct, ({ code }) => code).values()].flatMap((same) => same.slice(0, MAX_NAMED));
  const caveats: Caveat[] = named.map(({ code, message }) => ({ code, message }));
  if (lostRelated)
    caveats.push({ code: "other_copy", message: "the scope ran files that could not be told from the probed ones" });
  if (lostUnrelated) {
    const message = `the scope ran over ${MAX_UNRELATED_FILES} files, and the rest may have their own copies of a probed function`;
    caveats.push({ code: "files_unchecked", message });
  }
  const restart = (): FileDoubt[] => {
    seen.forget(files.filter(({ verdict, missed, misplaced }) => !(verdict & Verdict.PROBED) || missed || misplaced));
    if (distinct.length === 0) return [];
    const running = codeRunBy(processesIn({})).map(({ path }) => path);
    return distinct.filter(({ path }) => running.some((other) => other.endsWith(path.replace(/^\.\.\./, ""))));
  };
  return { caveats, restart };
}
