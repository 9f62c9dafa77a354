/** What `apply` has to do: the file, compared with what exists. Nothing here changes anything. */
import { backendNames, type BackendName } from "../../counting/backend.ts";
import type { Counter, Rule, Shape, EventRule } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import type { Listed } from "../../objects/listing.ts";
import type { Notifier } from "../../counting/notifier.ts";
import { ERROR_COUNTER_SIZE } from "../../common/limits.ts";
import { parseProbe } from "../../query/probe.ts";
import { checkRange } from "../../common/quantities.ts";
import { listCounters, newCounter, type CounterSpec, type RuleSpec } from "../../objects/counters.ts";
import type { ApplyFile, Wanted } from "./file.ts";
import { matchText } from "../user-files/counting-fields.ts";
import { blaming } from "../user-files/places.ts";
import { defaultErrorCounter, listNotifiers, type NotifierSpec } from "../../objects/notifiers.ts";
import { outdatedRules, type OutdatedRule } from "../../objects/renewal.ts";
import { namesCgroup } from "../../targets/members.ts";
import { resolveTarget } from "../../targets/resolve.ts";
import { scopeDifferences } from "./scope.ts";

export type Action = "unchanged" | "create" | "update" | "replace";

export interface Step<Spec> extends Wanted<Spec> {
  action: Action;
  /** The existing object's back end; once the step is done, the new object's. */
  actualBackend: BackendName | undefined;
  /** What is not as the file says, in words. */
  differences: string[];
  /** The rules that an update attaches. */
  missingRules: RuleSpec[];
  /** The rules that an update attaches anew. */
  outdatedRules?: OutdatedRule[];
  /** Whether an update sets `enabled`. */
  switches: boolean;
}

export interface Plan {
  counters: Step<CounterSpec>[];
  notifiers: Step<NotifierSpec>[];
}

/** The names of the settings that differ. One that the file leaves to be chosen is undefined there, and equal. */
const differing = (settings: Record<string, [wanted: unknown, actual: unknown]>): string[] =>
  Object.entries(settings).flatMap(([name, [wanted, actual]]) =>
    wanted === undefined || JSON.stringify(wanted) === JSON.stringify(actual) ? [] : name,
  );

/** A rule's probes, with that of its starts. */
const probesOf = ({ probes, since }: Pick<EventRule, "probes" | "since">): string[] =>
  since === undefined ? probes : [...probes, since];

const hasRelativePath = (text: string): boolean => {
  const probe = parseProbe(text);
  return "path" in probe && probe.path.indexOf("/") > 0;
};

function eventRuleDifferences(wanted: Omit<EventRule, "token"> & { token?: string }, actual: EventRule): string[] {
  return differing({
    probes: [wanted.probes.toSorted(), actual.probes.toSorted()],
    // `folder` is the released name of this difference.
    folder: [probesOf(wanted).some(hasRelativePath) ? wanted.directory : undefined, actual.directory],
    filter: [wanted.filter ?? null, actual.filter ?? null],
    since: [wanted.since ?? null, actual.since ?? null],
    match: [matchText(wanted), matchText(actual)],
    token: [wanted.token, actual.token],
  }).concat(scopeDifferences(wanted.scope, actual.scope));
}

function isSameRule(wanted: RuleSpec, actual: Rule): boolean {
  const effect = ({ index, keyTemplate, sum, ustMode }: RuleSpec): string =>
    JSON.stringify([index, keyTemplate, sum, ustMode]);
  return effect(wanted) === effect(actual) && eventRuleDifferences(wanted, actual).length === 0;
}

/** A shape as the file's fields, with null for those that its kind lacks. */
function shapeFields(shape: Shape): Record<"by" | "maxKeys" | "stats" | "lines" | "dimensions", unknown> {
  if (shape.kind === "keyed")
    return { ...shape, stats: shape.stats ?? null, lines: shape.lines ?? false, dimensions: null };
  const dimensions = shape.dimensions.map(({ size, underflow, overflow }) => [size, underflow, overflow]);
  return { by: null, maxKeys: null, stats: null, lines: false, dimensions };
}

interface Comparison {
  /** The differences that only a new object can mend. */
  conflicts: string[];
  missingRules: RuleSpec[];
}

function compareCounter(spec: CounterSpec, counter: Counter): Comparison {
  const [wantedShape, actualShape] = [shapeFields(spec.shape), shapeFields(counter.shape)];
  const unmatched = new Set(counter.rules);
  const missingRules = spec.rules.filter((wanted) => {
    const match = [...unmatched].find((actual) => isSameRule(wanted, actual));
    return !match || !unmatched.delete(match);
  });
  const settings = differing({
    by: [wantedShape.by, actualShape.by],
    max_keys: [wantedShape.maxKeys, actualShape.maxKeys],
    stats: [wantedShape.stats, actualShape.stats],
    lines: [wantedShape.lines, actualShape.lines],
    dimensions: [wantedShape.dimensions, actualShape.dimensions],
    bitness: [spec.bitness, counter.bitness],
    global_sum_step: [spec.globalSumStep, counter.globalSumStep],
    coalesce_hits: [spec.coalesceHits, counter.coalesceHits],
  });
  const isInTheWay = (rule: Rule): boolean =>
    unmatched.has(rule) || missingRules.some(({ token }) => token === rule.token);
  const rules = counter.rules.filter(isInTheWay).map(({ token }) => `rule ${token}`);
  return { conflicts: [...settings, ...rules], missingRules };
}

function compareNotifier(spec: NotifierSpec, notifier: Notifier): Comparison {
  const settings = differing({
    capture: [spec.captures, notifier.captures],
    lines: [spec.lines ?? false, notifier.lines ?? false],
    buffer_size: [spec.bufferSize, notifier.bufferSize],
    error_counter: [spec.errorCounter, notifier.errorCounter],
    error_counter_index: [spec.errorIndex, notifier.errorIndex],
  });
  return { conflicts: [...eventRuleDifferences(spec, notifier), ...settings], missingRules: [] };
}

function stepFor<Spec extends { name: string }, T extends { enabled: boolean }>(
  wanted: Wanted<Spec>,
  all: readonly Listed<T>[],
  compare: (spec: Spec, object: T) => Comparison,
): Step<Spec> {
  const existing = all.find(({ name }) => name === wanted.spec.name);
  const anew = { ...wanted, actualBackend: existing?.backend, missingRules: [], switches: false };
  if (!existing || existing.state === "lost")
    return { ...anew, action: "create", differences: existing ? ["lost"] : [] };
  if (existing.state === "unreachable") throw existing.error;
  if (existing.state === "damaged") return { ...anew, action: "replace", differences: ["its damaged record"] };
  const { conflicts, missingRules } = blaming(wanted.place, () => compare(wanted.spec, existing.object));
  if (wanted.backend !== "auto" && wanted.backend !== existing.backend) conflicts.unshift("backend");
  if (conflicts.length > 0) return { ...anew, action: "replace", differences: conflicts };
  const switches = wanted.enabled === !existing.object.enabled;
  const differences = [...(missingRules.length > 0 ? ["rules"] : []), ...(switches ? ["enabled"] : [])];
  return { ...anew, action: differences.length > 0 ? "update" : "unchanged", differences, missingRules, switches };
}

function refuseToReplace(steps: readonly Step<{ name: string }>[], noun: string, loss: string): void {
  const step = steps.find(({ action }) => action === "replace");
  if (!step) return;
  const message = `${step.place}: ${noun} '${step.spec.name}' exists, and differs in ${step.differences.join(", ")}`;
  throw new HitctlError("NAME_IN_USE", message, { hint: `--replace makes it anew, and discards ${loss}` });
}

/** A notifier cannot outlive its error counter, so it is replaced along with it. */
function replaceUsers(plan: Plan, notifiers: readonly Listed<Notifier>[]): void {
  for (const { name, state, object } of notifiers) {
    const counter = plan.counters.find(({ spec }) => spec.name === object?.errorCounter);
    if (counter?.action !== "replace" || state === "lost") continue;
    const step = plan.notifiers.find(({ spec }) => spec.name === name);
    if (!step) {
      const message = `${counter.place}: '${counter.spec.name}' is the error counter of notifier '${name}'`;
      const hint = `add the notifier to the file, or run hitctl notifier remove ${name}`;
      throw new HitctlError("IN_USE", message, { hint });
    }
    if (step.action !== "replace") Object.assign(step, { action: "replace", differences: ["error_counter"] });
  }
}

export const defaultErrorCounters = backendNames.map(defaultErrorCounter);

function checkErrorCounter({ errorCounter: name, errorIndex = 0 }: NotifierSpec, shapes: Map<string, Shape>): void {
  if (name === undefined) return;
  const standard: Shape = { kind: "indexed", dimensions: [{ size: ERROR_COUNTER_SIZE }] };
  const shape = shapes.get(name) ?? (defaultErrorCounters.includes(name) ? standard : undefined);
  if (!shape) {
    throw new HitctlError("NO_SUCH_COUNTER", `there is no counter '${name}'`, {
      hint: "add it to the file, with a size",
    });
  }
  const [dimension, another] = shape.kind === "indexed" ? shape.dimensions : [];
  if (!dimension || another) {
    throw new HitctlError("BAD_FILE", `counter '${name}' cannot be an error counter, which has one dimension`, {
      hint: "give it a size, or name another",
    });
  }
  checkRange(errorIndex, "error_counter_index", { min: 0, max: dimension.size - 1 });
}

/** Refuses a step that is certain to fail, before any old object is destroyed. */
function checkMakeable(plan: Plan, counters: readonly Listed<Counter>[]): void {
  const shapes = new Map<string, Shape>();
  for (const { name, state, object } of counters) if (object && state !== "lost") shapes.set(name, object.shape);
  for (const { spec } of plan.counters) shapes.set(spec.name, spec.shape);
  function checkNew<Spec>(steps: readonly Step<Spec>[], check: (spec: Spec) => unknown): void {
    for (const { action, spec, missingRules, place } of steps) {
      if (action === "create" || action === "replace") blaming(place, () => check(spec));
      for (const { scope } of missingRules) blaming(place, () => resolveTarget(scope));
    }
  }
  checkNew(plan.counters, newCounter);
  checkNew(plan.notifiers, ({ scope }) => resolveTarget(scope));
  checkNew(plan.notifiers, (spec) => checkErrorCounter(spec, shapes));
}

/** A counter that is as the file says may still be bound to a cgroup or a file that has been replaced. */
async function planMending(step: Step<CounterSpec>): Promise<void> {
  if (step.action !== "unchanged" && step.action !== "update") return;
  const isBound = (rule: RuleSpec): boolean =>
    namesCgroup(rule.scope) ||
    probesOf(rule)
      .map(parseProbe)
      .some((probe) => "path" in probe);
  step.outdatedRules = step.spec.rules.some(isBound) ? await outdatedRules(step.spec.name) : [];
  if (step.outdatedRules.length === 0) return;
  step.action = "update";
  step.differences.push(...new Set(step.outdatedRules.map(({ replaced }) => `replaced ${replaced}`)));
}

export async function planApply(file: ApplyFile, mayReplace: boolean): Promise<Plan> {
  const [counters, notifiers] = [await listCounters(), await listNotifiers()];
  const plan = {
    counters: file.counters.map((wanted) => stepFor(wanted, counters, compareCounter)),
    notifiers: file.notifiers.map((wanted) => stepFor(wanted, notifiers, compareNotifier)),
  };
  if (!mayReplace) {
    refuseToReplace(plan.counters, "counter", "its counts");
    refuseToReplace(plan.notifiers, "notifier", "what it has queued");
  }
  for (const step of plan.counters) await planMending(step);
  replaceUsers(plan, notifiers);
  checkMakeable(plan, counters);
  return plan;
}
