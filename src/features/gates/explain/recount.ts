/** Counts some keys again, by where their hits come from. */
import { registry } from "../../../backends/registry.ts";
import { announce } from "../../../common/announce.ts";
import { groupBy } from "../../../common/collections.ts";
import { HitctlError } from "../../../common/errors.ts";
import { MAX_KEY_PARTS } from "../../../common/limits.ts";
import type { BackendChoice, BackendName } from "../../../counting/backend.ts";
import { keyIdentity } from "../../../counting/cells.ts";
import type { Key, Row } from "../../../counting/counter.ts";
import type { CountResult } from "../../../counting/result.ts";
import { candidatesFor } from "../../../objects/choice.ts";
import { isTimed } from "../../../query/pairing.ts";
import { isStack, stackKindOf, TRUNCATED } from "../../../query/stack.ts";
import { checkRun, requirementsOf, type CheckedRun } from "../../run/run.ts";
import type { CountOnce, GatedOutcome } from "../outcome.ts";
import { keyRewriter, parseRewrite, rewriter, type Rewrite } from "../rewrite.ts";
import type { Gates } from "../verdict.ts";
import { mergedSources, ownFrames, type KeySources, type Source } from "./sources.ts";

export interface Recount {
  request: CheckedRun;
  backend: BackendChoice;
  gates: Gates;
  outcome: GatedOutcome;
  count: CountOnce;
  isInterrupted(): boolean;
}

export interface Recounted {
  result?: CountResult;
  sources: KeySources[];
  problem?: string;
}

export const NO_CALLERS = "perf: events have no callers; hitctl tprof monitor samples them";

const [CALLER, STACK, PATH, COMM] = ["$ctx.caller", "$ctx.ustack", "$ctx.path", "$ctx.comm"];
/** Each key is now split by stack and by path. */
const ROOM_FOR_SOURCES = 200_000;

/** The kernel gives no stack with a perf total. */
export const hasSources = ({ event }: Key): boolean => !String(event).startsWith("perf:");

/** Only the calls of `keys`, where their names are sure to be those of probes. */
function probesFor({ request: { rule }, gates }: Recount, keys: readonly Key[]): string[] {
  const events = [...new Set(keys.filter(hasSources).map(({ event }) => String(event)))];
  const isPlain = gates.rewrites.length === 0 && rule.since === undefined;
  if (events.length === 0 || (isPlain && events.every((event) => /^syscall(?:-exit)?:\w+$/.test(event)))) return events;
  return rule.probes.filter((probe) => !probe.startsWith("perf:"));
}

function requestFor({ request }: Recount, probes: string[]): CheckedRun {
  const { shape, rule } = request;
  const by = [...new Set([...shape.by, CALLER, STACK, PATH, COMM])].slice(0, MAX_KEY_PARTS);
  const maxKeys = Math.max(shape.maxKeys, ROOM_FOR_SOURCES);
  const wider = { shape: { ...shape, by, maxKeys, lines: true }, rule: { ...rule, probes }, zeros: false };
  return checkRun({ ...request, ...wider }, "auto");
}

/** A program that the command builds or starts may end before the kernel has its tables, so a tracer that waits goes first. It would time its own stops, though. */
function backendsFor({ backend, outcome }: Recount, request: CheckedRun): BackendName[] {
  const capable = backend === "auto" && !isTimed(request.query) ? candidatesFor(backend, requirementsOf(request)) : [];
  return [...new Set([...capable.filter((name) => registry[name].waitsForStacks), outcome.result.backend])];
}

/** A path within the working directory is made relative, so that it is the same in every checkout. */
function pathOf({ key = {} }: Row, directory: string): string {
  const path = key[PATH];
  if (typeof path !== "string") return "";
  if (path === directory) return ".";
  return path.startsWith(`${directory}/`) ? path.slice(directory.length + 1) : path;
}

function callerOf({ key = {} }: Row): Pick<Source, "source" | "via" | "comm"> {
  const [caller, stack, comm] = [key[CALLER], key[STACK], key[COMM]];
  const [source = TRUNCATED, ...via] = ownFrames(String(caller ?? TRUNCATED), isStack(stack) ? stack : []);
  return { source, ...(via.length > 0 && { via }), ...(typeof comm === "string" && { comm }) };
}

function sourcesIn(result: CountResult, { shape, rule }: CheckedRun, rewrites: readonly Rewrite[]): KeySources[] {
  const rows = [...result.rows];
  const keys = rows.map(({ key = {} }): Key => Object.fromEntries(shape.by.map((name) => [name, key[name] ?? null])));
  // The first run's stacks may have had no lines.
  const unlined =
    !shape.lines && shape.by.some(stackKindOf) ? [parseRewrite(" \\([^/()]+:\\d+\\)$=", "--explain")] : [];
  const rewriteKey = keyRewriter([...unlined, ...rewrites], keys);
  const paths = rows.map((row) => pathOf(row, rule.directory));
  const rewrite = rewriter(rewrites, paths);
  const found = rows.map((row, i) => {
    const amounts = { value: row.value, ...(row.stats && { sum: row.stats.sum, max: row.stats.max ?? 0n }) };
    const path = paths[i] ? [{ source: rewrite(paths[i]), ...amounts }] : [];
    return { key: rewriteKey(keys[i] ?? {}), caller: { ...callerOf(row), ...amounts }, path };
  });
  return Array.from(groupBy(found, ({ key }) => keyIdentity(key)).values(), (same) => ({
    key: same[0]?.key ?? {},
    callers: mergedSources(same.map(({ caller }) => caller)),
    paths: mergedSources(same.flatMap(({ path }) => path)),
  }));
}

/** Never throws for want of stacks or room: the verdict stands without its explanation. */
export async function recount(given: Recount, keys: readonly Key[], purpose: string): Promise<Recounted> {
  const probes = probesFor(given, keys);
  if (probes.length === 0) return { sources: [], problem: NO_CALLERS };
  let found: Recounted = { sources: [] };
  const orProblem = (error: unknown): undefined => {
    if (!(error instanceof HitctlError)) throw error;
    if (!found.result) found = { sources: [], problem: `${error.message}; ${error.hint}` };
    return undefined;
  };
  try {
    const request = requestFor(given, probes);
    for (const backend of backendsFor(given, request)) {
      announce(`counting ${purpose} by caller, with ${backend}`);
      const counted = await given.count(request, backend).catch(orProblem);
      if (!counted) continue;
      const { result, end } = counted;
      const problem = end?.status
        ? `the command ended with status ${end.status} when it was counted by caller`
        : undefined;
      found = { result, sources: sourcesIn(result, given.request, given.gates.rewrites), problem };
      if ((result.exact && !problem) || given.isInterrupted()) break;
    }
  } catch (error) {
    orProblem(error);
  }
  return found;
}
