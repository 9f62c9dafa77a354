/** What `run`, `stat` and `diff` all do with the flags that judge counts. */
import { HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import { parseTolerance, splitAssignment } from "../../features/gates/amounts.ts";
import { parseBound, type Limit } from "../../features/gates/limits.ts";
import { splitIgnores, type KeyTolerance } from "../../features/gates/noise.ts";
import type { Judgement } from "../../features/gates/outcome.ts";
import type { GateRequest } from "../../features/gates/plan.ts";
import { junitFailure, junitReport } from "../../features/gates/report/junit.ts";
import { parseRewrite, type Rewrite } from "../../features/gates/rewrite.ts";
import { notice } from "../../output/messages.ts";
import { replaceFile } from "../../output/replace-file.ts";
import type { JudgingOptions } from "./gate-options.ts";

export const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

function limitOf(kind: Limit["kind"], text: string): Limit {
  const origin = `--${kind}`;
  const [glob, bound] = splitAssignment(text) ?? [];
  if (glob && bound !== undefined) return { kind, glob, ...parseBound(bound, origin), origin };
  throw usage(`${origin} takes GLOB=N, not '${text}'`, `write it like 'syscall:fsync=50', or '*=50' for the total`);
}

function toleranceOf(text: string): KeyTolerance {
  const [glob, amount] = splitAssignment(text) ?? ["*", text];
  return { glob, amount: parseTolerance(amount, "--tolerance"), origin: "--tolerance" };
}

function ignoresOf(text: string): GateRequest["ignores"] {
  if (text === "") throw usage("--ignore is empty", "give a key, a glob or a group, such as @noisy");
  return splitIgnores(text).map((glob) => ({ glob, origin: "--ignore" }));
}

export const gateRequestOf = (options: JudgingOptions): GateRequest => ({
  counting: {},
  limits: (["max", "min"] as const).flatMap((kind) => (options[kind] ?? []).map((text) => limitOf(kind, text))),
  tolerances: (options.tolerance ?? []).map(toleranceOf),
  ignores: (options.ignore ?? []).flatMap(ignoresOf),
  rewrites: (options.rewrite ?? []).map((text) => parseRewrite(text, "--rewrite")),
  budget: options.budget,
  allowInexact: options.allowInexact ?? false,
});

/** One in a file may be for other jobs, so it is mentioned only where it may be why a gate failed. */
export const unusedRewriteLines = (rewrites: readonly Rewrite[], { verdict }: Judgement): string[] =>
  rewrites
    .filter(({ origin, isUsed }) => !isUsed && (origin === "--rewrite" || verdict?.passed === false))
    .map(({ origin, text }) => `${origin}: '${text}' changed no key`);

/** On stderr, each under the run's `--name`. */
export function printLines(lines: readonly string[], name: string | undefined): void {
  for (const line of lines) notice(name === undefined ? line : `${name}: ${line}`);
}

type JunitOptions = { junit?: string; name?: string };

export async function writeJunit({ junit }: JunitOptions, judgement: Judgement): Promise<void> {
  const { verdict } = judgement;
  if (verdict && junit !== undefined)
    await replaceFile(junit, (sink) => sink.writeAll(junitReport(judgement, verdict)));
}

/** Writes the error as the JUnit report, so that an earlier run's report does not stand for this run. */
export async function failInJunit({ junit, name }: JunitOptions, error: unknown): Promise<never> {
  if (junit !== undefined)
    await replaceFile(junit, (sink) => sink.writeAll(junitFailure(explainFailure(error), name))).catch(() => {});
  throw error;
}
