/** The keys whose counts differed between the runs of a new baseline, and the flags that would cover them. */
import type { Key } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { ascending } from "../../counting/row-order.ts";
import { keyText } from "../../counting/selection.ts";
import { stackKindOf } from "../../query/stack.ts";
import { groupsOf, type GroupName } from "../../query/syscall-groups.ts";
import { magnitude, slackOf, type Tolerance } from "./amounts.ts";
import { fleetingRewrites } from "./fleeting-names.ts";
import { ignoredBy, toleranceFinder, type NoiseRules } from "./noise.ts";
import { rewriteRows } from "./rewrite.ts";
import { spreadRows, type Spread } from "./spread.ts";

export interface Unsteady {
  /** Those that are judged, the widest spread first. */
  keys: Spread[];
  /** As words of a command line. None if the tolerances cover them already. */
  flags: string[];
  /** Set if the first run stands apart from the others, as with a cold cache. The flags then leave it out. */
  firstRun?: { total: bigint; usual: bigint };
}

/** A rise in one of these seldom shows a fault, so they are ignored, where other keys get a tolerance. */
const ignorableGroups: GroupName[] = ["@noisy", "@memory", "@signal"];
/** More keys than this share one tolerance. */
const MAX_NAMED_KEYS = 4;
const LEAST_SLACK = 10n;
const SHARED_PERCENT = 5n;

const spreadOf = ({ min, max }: Spread): bigint => max - min;

/** A few runs seldom show the whole of a spread. */
const slackWanted = (row: Spread): bigint => (2n * spreadOf(row) > LEAST_SLACK ? 2n * spreadOf(row) : LEAST_SLACK);

function shortfall(row: Spread, tolerance: Tolerance): bigint {
  const slack = slackOf(row.value, tolerance);
  return slack === null ? 0n : slackWanted(row) - slack;
}

const groupOf = ({ key }: Spread): GroupName | undefined =>
  ignorableGroups.find((group) => groupsOf(String(key.event)).includes(group));

const namesIn = (key: Key): string[] =>
  Object.entries(key).flatMap(([name, value]) =>
    name === "event" || stackKindOf(name) || value === null ? [] : String(value),
  );

function toleranceFlags(unsteady: readonly Spread[], uncovered: readonly Spread[]): string[] {
  const globOf = ({ key }: Spread): string => keyText(key).replace(/[*?]/g, "\\$&");
  if (uncovered.length <= MAX_NAMED_KEYS)
    return uncovered.flatMap((row) => ["--tolerance", `${globOf(row)}=${slackWanted(row)}`]);
  const share = { millionths: SHARED_PERCENT * 10_000n, count: 0n };
  const count = unsteady.map((row) => shortfall(row, share)).reduce((a, b) => (a > b ? a : b), LEAST_SLACK);
  return ["--tolerance", `${SHARED_PERCENT}%+${count}`];
}

/** The first run stands apart if it is off by a tenth, and by far more than the others differ among themselves. */
function oddFirstRun(runs: readonly CountResult[]): Unsteady["firstRun"] {
  const [total = 0n, ...others] = runs.map(({ rows }) => [...rows].reduce((sum, { value }) => sum + value, 0n));
  const [least = 0n, usual = 0n, most = 0n] = [0, others.length >> 1, -1].map((at) => others.sort(ascending).at(at));
  const distance = magnitude(total - usual);
  return others.length > 1 && 10n * distance > usual && distance > 3n * (most - least) ? { total, usual } : undefined;
}

export function findUnsteady(runs: readonly CountResult[], { ignores, tolerances }: NoiseRules): Unsteady {
  const [isIgnored, toleranceOf] = [ignoredBy(ignores), toleranceFinder(tolerances)];
  const judged = runs.map((run) => ({ ...run, rows: [...run.rows].filter(({ key = {} }) => !isIgnored(key)) }));
  const unsteadyIn = (all: readonly CountResult[]): Spread[] =>
    spreadRows(all)
      .filter((row) => spreadOf(row) > 0n)
      .sort((a, b) => ascending(spreadOf(b), spreadOf(a)));
  const firstRun = oddFirstRun(judged);
  const usual = firstRun ? judged.slice(1) : judged;
  const rewrites = fleetingRewrites(usual.map(({ rows }) => rows.flatMap(({ key = {} }) => namesIn(key))));
  const left = unsteadyIn(usual.map((run) => ({ ...run, rows: rewriteRows(run.rows, rewrites) })));
  const uncovered = left.filter((row) => shortfall(row, toleranceOf(row.key)) > 0n);
  const groups = ignorableGroups.filter((group) => uncovered.some((row) => groupOf(row) === group));
  const isLeft = (row: Spread): boolean => !groups.some((group) => group === groupOf(row));
  return {
    keys: unsteadyIn(judged),
    firstRun,
    flags: [
      ...groups.flatMap((group) => ["--ignore", group]),
      ...rewrites.flatMap(({ text }) => ["--rewrite", text]),
      ...toleranceFlags(left.filter(isLeft), uncovered.filter(isLeft)),
    ],
  };
}
