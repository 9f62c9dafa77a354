/** Carries out an apply file. What can be undone comes first, and is undone if any step fails. */
import type { BackendChoice } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import { defaultErrorCounters, planApply, type Plan, type Step } from "./plan.ts";
import { resetCounter } from "../../objects/counter-values.ts";
import {
  attachRule,
  createCounter,
  destroyCounters,
  detachRules,
  setCountersEnabled,
  type CounterSpec,
} from "../../objects/counters.ts";
import { readApplyFile } from "./file.ts";
import { placed } from "../user-files/places.ts";
import { withLock } from "../../objects/state/locks.ts";
import { addNotifier, removeNotifiers, setNotifiersEnabled, type NotifierSpec } from "../../objects/notifiers.ts";
import { counterRecords, notifierRecords } from "../../objects/state/records.ts";
import { renewRule } from "../../objects/renewal.ts";
import type { Rule } from "../../counting/counter.ts";

/** A replacement is first made under this name, to learn that it can be before the old object is destroyed. */
const TRIAL = "_apply-trial";

export interface ApplyOptions {
  backend: BackendChoice;
  replace: boolean;
  dryRun: boolean;
}

type Undo = () => Promise<unknown>;

async function each<Spec>(steps: readonly Step<Spec>[], act: (step: Step<Spec>) => Promise<unknown>): Promise<void> {
  for (const step of steps) {
    await act(step).catch((error: unknown) => {
      throw placed(error, step.place);
    });
  }
}

async function clearTrials(): Promise<void> {
  if (notifierRecords.names().includes(TRIAL)) await removeNotifiers([TRIAL]);
  if (counterRecords.names().includes(TRIAL)) await destroyCounters([TRIAL]);
}

async function tryCounter(step: Step<CounterSpec>): Promise<void> {
  step.actualBackend = (await createCounter({ ...step.spec, name: TRIAL }, step.backend).finally(clearTrials)).backend;
}

/** A named error counter fixes the back end. The file's counters must have been made or tried by now. */
function backendOf({ spec: { errorCounter: name }, backend }: Step<NotifierSpec>, { counters }: Plan): BackendChoice {
  if (name === undefined) return backend;
  const fixed = counters.find(({ spec }) => spec.name === name)?.actualBackend ?? counterRecords.find(name)?.backend;
  if (fixed === undefined || backend === "auto" || backend === fixed) return fixed ?? backend;
  throw new HitctlError("BAD_FILE", `error counter '${name}' belongs to the ${fixed} back end, not ${backend}`, {
    hint: "give both the same backend",
  });
}

/** The trial notifier gets a trial error counter, whose rule makes `auto` choose a back end that has these probes. */
async function tryNotifier(spec: NotifierSpec, backend: BackendChoice): Promise<void> {
  const { probes, directory, since, match, scope } = spec;
  const shape = { kind: "indexed" as const, dimensions: [{ size: 1 }] };
  const rules = [{ probes, directory, since, match, scope }];
  try {
    await createCounter({ name: TRIAL, shape, bitness: 64, globalSumStep: 0, coalesceHits: false, rules }, backend);
    await addNotifier({ ...spec, name: TRIAL, errorCounter: TRIAL, errorIndex: 0 }, backend);
  } finally {
    await clearTrials();
  }
}

/** A counter begins enabled, so one that should not be is emptied of what it saw meanwhile. */
async function makeCounter(step: Step<CounterSpec>, undo: Undo[] = []): Promise<void> {
  const { name } = step.spec;
  step.actualBackend = (await createCounter(step.spec, step.backend)).backend;
  undo.push(() => destroyCounters([name]));
  if (step.enabled !== false) return;
  await setCountersEnabled([name], false);
  await resetCounter(name, {}, () => {});
}

async function makeNotifier(step: Step<NotifierSpec>, undo: Undo[] = []): Promise<void> {
  const { name } = step.spec;
  const before = counterRecords.names();
  const { backend, notifier } = await addNotifier({ ...step.spec, enabled: step.enabled }, step.backend);
  step.actualBackend = backend;
  if (!before.includes(notifier.errorCounter)) undo.push(() => destroyCounters([notifier.errorCounter]));
  undo.push(() => removeNotifiers([name]));
}

/** `enabled` is set first, or a counter that is to be disabled would count with its new rules. */
async function updateCounter(
  { spec: { name }, missingRules, switches, enabled }: Step<CounterSpec>,
  undo: Undo[],
): Promise<void> {
  if (switches) {
    await setCountersEnabled([name], enabled === true);
    undo.push(() => setCountersEnabled([name], !enabled));
  }
  for (const rule of missingRules) {
    const { token } = (await attachRule(name, rule)).counter.rules.at(-1) as Rule;
    undo.push(() => detachRules(name, [token]));
  }
}

/** A rule's new file may lack the probed function, which must show while the counter still has the rule. */
async function tryMending({ spec, actualBackend, outdatedRules = [] }: Step<CounterSpec>): Promise<void> {
  if (outdatedRules.length === 0) return;
  const isOutdated = ({ token }: Rule): boolean => outdatedRules.some((one) => one.token === token);
  const rules = counterRecords.get(spec.name).object.rules.filter(isOutdated);
  await createCounter({ ...spec, name: TRIAL, rules }, actualBackend ?? "auto").finally(clearTrials);
}

async function mend({ spec: { name }, outdatedRules = [] }: Step<CounterSpec>): Promise<void> {
  for (const { token } of outdatedRules) await renewRule(name, token);
}

async function carryOut(plan: Plan, undo: Undo[]): Promise<void> {
  const { counters, notifiers } = plan;
  const only = <Spec>(action: Step<Spec>["action"], steps: Step<Spec>[]): Step<Spec>[] =>
    steps.filter((step) => step.action === action);
  const namesOf = (steps: Step<{ name: string }>[]): string[] => steps.map(({ spec }) => spec.name);
  const replaced = namesOf(only("replace", counters));
  const needsReplaced = ({ errorCounter }: NotifierSpec): boolean =>
    (errorCounter === undefined ? defaultErrorCounters : [errorCounter]).some((name) => replaced.includes(name));
  const waiting = notifiers.filter(
    ({ action, spec }) => action === "replace" || (action === "create" && needsReplaced(spec)),
  );
  const ready = only("create", notifiers).filter((step) => !waiting.includes(step));

  await clearTrials();
  await each(only("replace", counters), tryCounter);
  await each(counters, tryMending);
  await each(only("create", counters), (step) => makeCounter(step, undo));
  await each(waiting, async (step) => tryNotifier(step.spec, backendOf(step, plan)));
  await each(ready, (step) => makeNotifier(step, undo));
  await each(only("update", counters), (step) => updateCounter(step, undo));

  // From here on the old objects are gone, so a failure leaves what there is for the next apply to complete.
  undo.length = 0;
  await each(counters, mend);
  await removeNotifiers(namesOf(only("replace", notifiers)));
  await destroyCounters(replaced);
  await each(only("replace", counters), makeCounter);
  await each(waiting, makeNotifier);
  await each(only("update", notifiers), ({ spec, enabled }) => setNotifiersEnabled([spec.name], enabled === true));
}

export async function applyFile(path: string, { backend, replace, dryRun }: ApplyOptions): Promise<Plan> {
  const file = readApplyFile(path, backend);
  if (dryRun) return planApply(file, replace);
  return withLock("apply", async () => {
    const plan = await planApply(file, replace);
    const undo: Undo[] = [];
    try {
      await carryOut(plan, undo);
      return plan;
    } catch (error) {
      // The first failure is the one to report.
      for (const step of undo.reverse()) await step().catch(() => {});
      throw error;
    }
  });
}
