/** Merges the flags, a budget and a baseline into what to count and how to judge it. */
import { HitctlError } from "../../common/errors.ts";
import { ownSpelling } from "../../query/probe.ts";
import { expandGroup } from "../../query/syscall-groups.ts";
import { syscallNames } from "../../query/syscall-events.ts";
import type { Counting } from "../user-files/counting-fields.ts";
import { blaming, type Places } from "../user-files/places.ts";
import type { Baseline } from "./baseline.ts";
import { withBaseline, withBudget } from "./counting.ts";
import { eventIn } from "./key-globs.ts";
import { checkLimits, type KeyGlob, type Limit } from "./limits.ts";
import { joinRules, NO_RULES, type NoiseRules } from "./noise.ts";
import { rewriter, rewriteRows, type Rewrite } from "./rewrite.ts";
import type { Gates } from "./verdict.ts";

export interface GateRequest extends NoiseRules {
  counting: Counting;
  limits: Limit[];
  budget?: string;
  baseline?: string;
  allowInexact: boolean;
}

export interface GatePlan {
  counting: Counting;
  gates: Gates;
  places: Places;
}

/** Keys spell events in hitctl's own way, so a glob in the spelling of perf or bpftrace is translated. */
function withOwnSpelling<T extends KeyGlob>(gate: T, by: readonly string[]): T {
  const parts = gate.glob.split(",");
  if (parts.length !== by.length) return gate;
  const respelled = parts.map((part, i) => (by[i] === "event" && !part.startsWith("@") ? ownSpelling(part) : part));
  return { ...gate, glob: respelled.join(",") };
}

/** Returns how to make a glob ready for these keys. A group's members go by the names that the rewrites give them. */
function globResolver(by: readonly string[], rewrites: readonly Rewrite[]): <T extends KeyGlob>(gate: T) => T {
  let spell: ((event: string) => string) | undefined;
  const events = (): string[] => syscallNames().flatMap((name) => [`syscall:${name}`, `syscall-exit:${name}`]);
  return (given) => {
    const gate = withOwnSpelling(given, by);
    const expand = (): string[] =>
      expandGroup(gate.glob, by, (event) => (spell ??= rewriter(rewrites, events()))(event));
    return { ...gate, alternatives: blaming(gate.origin, expand) };
  };
}

/** Where no probe is given, a limit on functions, markers or perf events says what to count. Undefined leaves the usual default. */
function probesOfLimits(limits: readonly Limit[], by: readonly string[]): string[] | undefined {
  const events = new Set(limits.map(({ glob }) => eventIn(glob, by)).filter((event) => event !== "*"));
  const named = [...events].filter((event) => /^(?:(?:uprobe|uretprobe|usdt):[^:*?]+|perf):./.test(event));
  return named.length === 0 ? undefined : [...named, ...(named.length < events.size ? ["syscall:*"] : [])];
}

/** The request with what its budget adds. */
export async function withBudgetFile(request: GateRequest): Promise<GateRequest & { places: Places }> {
  if (request.budget === undefined) return { ...request, places: [] };
  const budget = (await import("./files/read-budget.ts")).readBudget(request.budget);
  return {
    ...request,
    ...joinRules(budget, request),
    counting: withBudget(request.counting, budget.counting, request.budget),
    limits: [...budget.limits, ...request.limits],
    places: budget.places,
  };
}

/** Those that the baseline's keys have yet to go through. */
export const addedRewrites = ({ rewrites, baseline }: Pick<Gates, "rewrites" | "baseline">): Rewrite[] =>
  rewrites.filter((rewrite) => !baseline?.rules?.rewrites.includes(rewrite));

/** The baseline's own rules come first. */
export function gatesOf(request: GateRequest, counting: Counting, saved?: Baseline & { path: string }): Gates {
  const { tolerances, ignores, rewrites } = joinRules(saved?.rules ?? NO_RULES, request);
  const resolve = globResolver(counting.by ?? ["event"], rewrites);
  const limits = request.limits.map(resolve);
  checkLimits(limits, counting);
  return {
    limits,
    tolerances: tolerances.map(resolve),
    ignores: ignores.map(resolve),
    rewrites,
    baseline: saved && { ...saved, rows: rewriteRows(saved.rows, addedRewrites({ rewrites, baseline: saved })) },
    allowInexact: request.allowInexact,
  };
}

/** Reads the files, and merges them with the flags. */
export async function planGates(flags: GateRequest): Promise<GatePlan> {
  const request = await withBudgetFile(flags);
  let { counting, places } = request;
  const { baseline: path } = request;
  const baseline =
    path === undefined ? undefined : { ...(await import("./files/read-baseline.ts")).readBaseline(path), path };
  if (baseline) {
    if (!baseline.exact && !request.allowInexact) {
      throw new HitctlError("USAGE", `${path} was saved from an inexact run`, {
        hint: "save it again from an exact one, or give --allow-inexact",
      });
    }
    counting = withBaseline(counting, baseline.counting, baseline.path);
    places = [...places, ...baseline.places];
  }
  const { by = ["event"] } = counting;
  const limits = request.limits.map((limit) => withOwnSpelling(limit, by));
  counting = { ...counting, probes: counting.probes ?? probesOfLimits(limits, by) };
  return { counting, places, gates: gatesOf(request, counting, baseline) };
}
