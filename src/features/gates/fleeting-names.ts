/** Finds rewrites for names that are new in every run, such as temporary files, pids and ports. */
import { groupBy } from "../../common/collections.ts";
import { literalPattern, parseRewrite, rewriter, type Rewrite } from "./rewrite.ts";

/** One name may have several fleeting segments, as /proc/12/task/13 has, and a round finds the first. */
const MAX_ROUNDS = 3;
const MAX_REWRITES = 20;
const SEGMENT = /[^/ :]+/g;

/** The first segment of a name that not every run has, after the `head` that they all have. */
interface Fleeting {
  head: string;
  segment: string;
  run: number;
}

const segmentsOf = (text: string): Omit<Fleeting, "run">[] =>
  Array.from(text.matchAll(SEGMENT), ({ 0: segment, index }) => ({ head: text.slice(0, index), segment }));

function fleetingSegments(runs: readonly string[][]): Fleeting[] {
  const split = runs.map((texts) => [...new Set(texts)].map(segmentsOf));
  const prefixes = split.map((names) => new Set(names.flat().map(({ head, segment }) => head + segment)));
  return split.flatMap((names, run) =>
    names.flatMap((segments) => {
      const first = segments.find(({ head, segment }) => !prefixes.every((seen) => seen.has(head + segment)));
      return first ? { ...first, run } : [];
    }),
  );
}

const runCount = (found: readonly Fleeting[]): number => new Set(found.map(({ run }) => run)).size;

/** The working directory goes by its name, as the next run may be in another checkout. */
function escaped(text: string): string {
  const directory = process.env.PWD ?? "";
  const isWithin = directory.length > 1 && text.startsWith(`${directory}/`);
  return isWithin ? `$PWD${literalPattern(text.slice(directory.length))}` : literalPattern(text);
}

/** The start that the segments share. Digits at its end are left out, since the next pid will have others. */
function stemOf(found: readonly Fleeting[]): string {
  const [first = "", ...others] = found.map(({ segment }) => segment);
  let length = first.length;
  for (const other of others) while (!other.startsWith(first.slice(0, length))) length--;
  return first.slice(0, length).replace(/\d+$/, "");
}

/** For segments with one head. A name that comes and goes, but is always the same, is no fleeting one. */
function rewritesFor(head: string, found: readonly Fleeting[], runs: number): string[] {
  if (runCount(found) < 2 || new Set(found.map(({ segment }) => segment)).size < 2) return [];
  if (found.every(({ segment }) => /^\d+$/.test(segment))) return [head ? `^(${escaped(head)})\\d+=$1N` : "^\\d+$=N"];
  const families = [...groupBy(found, ({ segment }) => segment.slice(0, 2)).values()];
  const stems = families.every((family) => runCount(family) === runs) ? families.map(stemOf) : [stemOf(found)];
  return stems.filter((stem) => head + stem !== "").map((stem) => `^(${escaped(head + stem)})[^/ :]*=$1X`);
}

/** `runs` has the names that each run met. */
export function fleetingRewrites(runs: readonly string[][]): Rewrite[] {
  const rewrites: Rewrite[] = [];
  let current = runs;
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const found = [...groupBy(fleetingSegments(current), ({ head }) => head)]
      .sort(([, a], [, b]) => b.length - a.length)
      .flatMap(([head, segments]) => rewritesFor(head, segments, runs.length))
      .filter((text) => !rewrites.some((rewrite) => rewrite.text === text))
      .slice(0, MAX_REWRITES - rewrites.length)
      .map((text) => parseRewrite(text, "--rewrite"));
    const rewrite = rewriter(found, current.flat());
    current = current.map((texts) => texts.map(rewrite));
    rewrites.push(...found);
  }
  return rewrites;
}
