/** Folded lines, pprof and the flame graph, which profiles share with counts that are keyed by a stack. */
import { HitctlError } from "../../common/errors.ts";
import type { CountResult } from "../../counting/result.ts";
import { countsReport, countsSummary, type CountsJson } from "../../output/counts.ts";
import type { Format, Report } from "../../output/report.ts";
import { stdout } from "../../output/sink.ts";
import type { StackProfile } from "../../output/stacks/call-tree.ts";
import { isStack, stackKindOf } from "../../query/stack.ts";
import { pathOption, type Flag } from "./options.ts";

export const stackFormats = ["folded", "pprof"] as const;

/** A terminal gets so many stacks unless it asks for more, since the first would scroll away. */
const STACKS_AT_TERMINAL = 10;

interface StackOptions {
  flamegraph?: string;
  /** The file of -o. */
  output?: string;
}

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

export const flameGraphOption = (): Flag<"--flamegraph", string> =>
  pathOption("--flamegraph <file>", "write a self-contained flame graph page in place of the table");

export const isStackFormat = (format: Format): boolean => stackFormats.some((one) => one === format);

export const wantsStacks = ({ flamegraph }: StackOptions, format: Format): boolean =>
  flamegraph !== undefined || isStackFormat(format);

/** Refuses, before the work is done, what could not be written after it. `others` are files that the page must spare. */
export async function checkStackOutput(
  options: StackOptions,
  format: Format,
  others: readonly (string | undefined)[] = [],
): Promise<void> {
  const { flamegraph: page, output } = options;
  if (format === "pprof" && output === undefined && stdout.isTerminal)
    throw usage("--format pprof is binary, and the output is a terminal", "send it to a file: > profile.pb.gz");
  if (page === undefined) return;
  const { checkReplaceable, fileIdentity } = await import("../../output/replace-file.ts");
  checkReplaceable(pagePath(page));
  const identity = fileIdentity(page);
  const other = [output, ...others].find((path) => identity && path !== undefined && fileIdentity(path) === identity);
  if (other !== undefined) throw usage(`the page would replace ${other}`, "name another file for the page");
}

/** A page's name may start with a dash. */
const pagePath = (page: string): string => page.replace(/^-/, "./-");

export function checkKeyedByStack(by: readonly string[] = [], options: StackOptions, format: Format): void {
  if (!wantsStacks(options, format) || by.some(stackKindOf)) return;
  const asked = isStackFormat(format) ? `--format ${format}` : "--flamegraph";
  throw usage(`${asked} needs counts that are keyed by a stack`, "count with --by ustack, kstack or caller");
}

/** Writes the page, if one is asked for, and gives the report these formats. `what` is what the page shows. */
export async function withStacks<Json extends object>(
  report: Report<Json>,
  profile: StackProfile,
  { page, format, what }: { page: string | undefined; format: Format; what: string },
): Promise<Report<Json>> {
  if (page !== undefined)
    await (await import("../../output/stacks/flame-graph/index.ts")).writeFlameGraph(pagePath(page), profile);
  if (format === "pprof")
    return { ...report, bytes: (await import("../../output/stacks/pprof.ts")).pprofBytes(profile) };
  const { foldedStacks } = await import("../../output/stacks/folded.ts");
  if (format !== "table") return { ...report, formats: { ...report.formats, folded: () => foldedStacks(profile) } };
  return { json: report.json, notes: [`wrote a flame graph of ${what} to ${page}`], caveats: report.caveats };
}

type CountOptions = StackOptions & { name?: string; lines?: boolean; limit?: number; reset?: boolean };

/** Gives any report of counts the formats for stacks, if they are asked for. */
export async function withCountedStacks<Json extends object>(
  report: Report<Json>,
  result: CountResult,
  options: CountOptions,
  format: Format,
): Promise<Report<Json>> {
  const { shape } = result;
  if (!wantsStacks(options, format)) return report;
  const [by, lines] = shape.kind === "keyed" ? [shape.by, shape.lines] : [];
  checkKeyedByStack(by, options, format);
  const { countedStacks } = await import("../../output/stacks/counted-stacks.ts");
  const profile = countedStacks(result, options.name ?? `by ${by?.join(", ")}`, options.lines ?? lines ?? false);
  return withStacks(report, profile, { page: options.flamegraph, format, what: countsSummary(result) });
}

/** The report of counts. A table goes to `sink`, unless there is -o. */
export function countsReportFor(
  result: CountResult,
  options: CountOptions,
  format: Format,
  sink = stdout,
): Report<CountsJson> {
  const isForPeople =
    format === "table" && (options.output ?? options.flamegraph ?? options.limit ?? options.reset) === undefined;
  const [first] = result.rows;
  const isLong = result.rows.length > STACKS_AT_TERMINAL && Object.values(first?.key ?? {}).some(isStack);
  if (!isForPeople || !isLong || !sink.isTerminal) return countsReport(result);
  const rows = result.rows[Symbol.iterator]();
  const report = countsReport({ ...result, rows: Array.from({ length: STACKS_AT_TERMINAL }, () => rows.next().value) });
  return {
    ...report,
    notes: [...(report.notes ?? []), "--limit N shows more stacks, and --flamegraph FILE all of them"],
  };
}
