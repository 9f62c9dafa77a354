/** What the files that a rule's scope ran say about its count. */
import { basename } from "node:path";
import { groupBy } from "../../../common/collections.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { membersGiven, type Scope } from "../../../query/scope.ts";
import { isNamesake } from "../../../symbols/library-name.ts";
import {
  judgeFile,
  judgeRunning,
  notPlaced,
  otherCopy,
  type FileDoubt,
  type ProbedCode,
} from "../../../symbols/probed-code.ts";
import { fileChanged } from "../../../symbols/probed-file.ts";
import { codeRunBy, statusOf } from "../../../symbols/running-code.ts";
import { allPids } from "../../../sys/proc.ts";
import { processesIn } from "../../../targets/members.ts";
import { fileKey, MAX_UNRELATED_FILES, Verdict, type SeenFile, type SeenFiles } from "./seen-files.ts";

/** What a named object keeps of one rule's watch. */
export interface WatchRecord {
  codes: ProbedCode[];
  /** About processes that were running when the rule was attached, or at the last reset. */
  doubts: FileDoubt[];
  /** The rule's scope. The first release did not keep it here. */
  scope?: Scope;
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

/** What went wrong with the probes that a file has. */
function lapsesIn({ path, verdict, missed, misplaced }: SeenFile, codes: readonly ProbedCode[]): FileDoubt[] {
  if (!(verdict & Verdict.PROBED)) return [];
  if (misplaced) return [notPlaced(path, "the kernel puts none in a mapping that is writable or shared")];
  if (!missed) return [];
  if (verdict & Verdict.SEMAPHORES) return [unraised(path)];
  if (verdict & Verdict.PER_PROCESS) return [notFollowed(path)];
  const late = codes.filter(({ names }) => isNamesake(names, basename(path)));
  return late.map((code) => otherCopy(code, path, "before it was probed"));
}

/** A file that has been written to has a new key, but is still the inode that has the probes. */
export function isRewritten(key: Buffer, codes: readonly ProbedCode[]): boolean {
  const keys = codes.flatMap(({ files }) => files);
  return (
    !keys.includes(key.toString("hex")) &&
    keys.some((known) => known.startsWith(key.toString("hex", 0, fileKey.offsets.size)))
  );
}

function doubtsAbout(file: SeenFile, codes: readonly ProbedCode[]): FileDoubt[] {
  const { key, path } = file;
  if (isRewritten(key, codes)) return [{ ...fileChanged(path), path }];
  return [
    ...lapsesIn(file, codes),
    ...judgeFile(codes, { id: key.toString("hex"), path, open: () => findAgain(file) }),
  ];
}

/** A process that takes a new name, user or cgroup brings files into the scope that no exec or mmap shows. */
export const canBeJoined = (scope: Scope): boolean =>
  membersGiven(scope).some((name) => name !== "pid" && name !== "tree");

const doubtsAboutNewcomers = ({ codes, scope = {} }: WatchRecord): FileDoubt[] =>
  canBeJoined(scope) ? judgeRunning(codes, codeRunBy(processesIn(scope))) : [];

export interface WatchReading {
  caveats: Caveat[];
  /** Starts afresh, as at a reset, and returns the doubts that still hold because their files still run. */
  restart(): FileDoubt[];
}

/** Past this many, the files of one kind of doubt are not named. */
const MAX_NAMED = 8;

export function readWatch(seen: SeenFiles, record: WatchRecord): WatchReading {
  const { codes, doubts: standing } = record;
  const files = seen.files();
  const { lostRelated, lostUnrelated, missedFork } = seen.status();
  const probed = files.filter(({ verdict }) => verdict & Verdict.PER_PROCESS).map(({ path }) => path);
  const forks = missedFork
    ? (probed.length > 0 ? probed : codes.map(({ names }) => names.at(-1) ?? "")).map(notFollowed)
    : [];
  const found = files
    .filter(({ ran }) => ran)
    .flatMap((file) => doubtsAbout(file, codes))
    .filter(({ code, path }) => !standing.some((known) => known.code === code && known.path === path));
  const earlier = [...standing, ...found];
  const joined = doubtsAboutNewcomers(record).filter(({ path }) => !earlier.some((known) => known.path === path));
  const doubts = [...earlier, ...joined, ...forks];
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
    seen.forget(
      files.filter(({ verdict, path }) => !(verdict & Verdict.PROBED) || doubts.some((doubt) => doubt.path === path)),
    );
    if (distinct.length === 0) return [];
    const running = codeRunBy(allPids()).map(({ path }) => path);
    return distinct.filter(({ path }) => running.some((other) => other.endsWith(path.replace(/^\.\.\./, ""))));
  };
  return { caveats, restart };
}
