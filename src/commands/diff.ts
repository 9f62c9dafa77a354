import type { Command } from "commander";
import { withCleanup } from "../common/cleanup.ts";
import type { Diff } from "../features/diff/diff.ts";
import type { DiffJson } from "../features/diff/report.ts";
import { withName, type Report } from "../output/report.ts";
import { NON_NEGATIVE } from "./framework/counting-options.ts";
import { defineCommand, type Invocation } from "./framework/define.ts";
import { exitStatuses } from "./framework/exit-status.ts";
import { flag, integerOption, pathOption, type OptionsOf } from "./framework/options.ts";
import {
  checkKeyedByStack,
  checkStackOutput,
  flameGraphOption,
  wantsStacks,
  withStacks,
} from "./framework/stack-output.ts";
import { judgingOptions, nameOption } from "./run/gate-options.ts";
import { countFormats, reportFileOf } from "./run/options.ts";

const diffOptions = () =>
  [
    integerOption("--limit <n>", "show only the largest changes", NON_NEGATIVE),
    pathOption("-o, --output <file>", "write the report there"),
    flameGraphOption(),
    nameOption(),
    ...[flag("--check", "fail if a key has risen or appeared, as run --baseline would"), ...judgingOptions()].map(
      (option) => option.helpGroup("Gates:"),
    ),
  ] as const;

type DiffInvocation = Invocation<OptionsOf<typeof diffOptions>>;

async function reportOf(diff: Diff, { options, format }: DiffInvocation): Promise<Report<DiffJson>> {
  const report = (await import("../features/diff/report.ts")).diffReport(diff, format, options.limit);
  if (!wantsStacks(options, format)) return report;
  if (!diff.old.stacks || !diff.new.stacks) checkKeyedByStack(diff.counting.by, options, format);
  const profile = (await import("../features/diff/stacks.ts")).diffStacks(diff);
  return withStacks(report, profile, { page: options.flamegraph, format, what: report.notes?.[0] ?? "" });
}

async function run(invocation: DiffInvocation): Promise<void> {
  const {
    args: [old = "", now = ""],
    options,
    format,
    print,
    setStatus,
  } = invocation;
  const { name, check = false, junit, budget, allowInexact } = options;
  const { failInJunit, gateRequestOf, printLines, unusedRewriteLines, writeJunit } = await import("./run/judging.ts");
  const { checkGateFiles } = await import("./run/gate-files.ts");
  const { diffFiles } = await import("../features/diff/diff.ts");
  const { diffLines } = await import("../features/diff/report.ts");
  const inputs = [old, now].flatMap((path) => [path, `${path}.meta`]);
  checkGateFiles(options, inputs);
  await checkStackOutput(options, format, [...inputs, budget, junit]);
  const wantsVerdict = (junit ?? budget ?? allowInexact) !== undefined;
  const compare = async (): Promise<Diff> =>
    diffFiles({ ...gateRequestOf(options), paths: [old, now], check, wantsVerdict });
  const diff = { ...(await compare().catch((error: unknown) => failInJunit(options, error))), name };
  await writeJunit(options, diff);
  const report = withName(await reportOf(diff, invocation), name);
  await withCleanup((cleanup) => print(report, reportFileOf(options, cleanup)?.begin()));
  // The files' own rewrites did their work before they were saved.
  const given = diff.rewrites.filter(
    (rewrite) => ![diff.old, diff.new].some(({ rules }) => rules?.rewrites.includes(rewrite)),
  );
  printLines([...unusedRewriteLines(given, diff), ...diffLines(diff)], name);
  if (diff.verdict && (!diff.verdict.passed || diff.end)) setStatus(exitStatuses.gateFailed);
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "diff <old> <new>",
    summary: "compare two saved results, baselines or profiles",
    description:
      "A result is what --json gave for run, stat or a counter. Profiles are compared by function. The files must " +
      "have counted the same thing.\n\n" +
      "The exit status is 0, or 123 if a gate is given and fails. --max and --min judge the new file. --check and " +
      "--tolerance compare each key with the old one.",
    examples: [
      "hitctl diff before.json after.json",
      "hitctl diff before.json after.json --ignore @noisy --tolerance 5% --format markdown",
      "hitctl diff before.json after.json --json | jq '.rows[] | select(.change > 0)'",
      "hitctl diff prof.out prof2.out --flamegraph diff.html",
    ],
    formats: countFormats,
    options: diffOptions(),
    run,
  });
}
