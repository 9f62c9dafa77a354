/** Making, changing and destroying named counters. */
import type { BackendChoice, BackendName } from "../counting/backend.ts";
import { isExact } from "../counting/caveats.ts";
import { cellCount } from "../counting/cells.ts";
import { statsOf, type Attached, type Counter, type Rule, type Shape } from "../counting/counter.ts";
import { HitctlError } from "../common/errors.ts";
import { checkLimit, checkName, MAX_RULES } from "../common/limits.ts";
import type { ListedCounter } from "./listing.ts";
import { checkRange } from "../common/quantities.ts";
import { startedStores } from "./backends.ts";
import { announceTarget, ruleCaveats, targetCaveats } from "./targets.ts";
import { resolveTarget } from "../targets/resolve.ts";
import type { Target } from "../query/scope.ts";
import { candidatesFor, checkCapable, requirementsFor, tryBackends } from "./choice.ts";
import type { Added, Names } from "./objects.ts";
import { counterRecords, newId, notifierRecords } from "./state/records.ts";
import { changingState, transact } from "./state/transaction.ts";
import { checkRule, checkShape, nextToken, checkProbeCount } from "./validation.ts";
import type { Query } from "../query/query.ts";
import { counterObjects, notifierObjects } from "./kinds.ts";

/** A token is chosen when it is left out. */
export type RuleSpec = Omit<Rule, "token"> & { token?: string };

export type CounterSpec = Omit<Counter, "id" | "enabled" | "rules"> & { rules: RuleSpec[] };

export type CounterChange = Added & { counter: Counter };

/** The rule that `spec` describes, checked for a counter that has `rules` already. */
function newRule(rules: readonly Rule[], spec: RuleSpec, shape: Shape): { rule: Rule & Target; query: Query } {
  const hasOneCell = shape.kind === "indexed" && cellCount(shape.dimensions) === 1;
  const index = spec.index ?? (hasOneCell ? shape.dimensions.map(() => "0") : undefined);
  const rule = { ...spec, index, token: spec.token ?? nextToken(rules) };
  const query = checkRule(rule, shape);
  checkLimit(rules.length + 1, MAX_RULES, "rules fit on a counter", "give one rule several -e, or a glob");
  if (rules.some(({ token }) => token === rule.token)) {
    throw new HitctlError("NAME_IN_USE", `the counter has a rule with token ${rule.token} already`, {
      hint: "choose another --token, or leave it out",
    });
  }
  const target = resolveTarget(rule.scope);
  return { rule: { ...rule, ...target }, query: { ...query, scope: target.scope } };
}

interface NewCounter {
  counter: Counter;
  queries: Query[];
}

/** The counter that `spec` describes, checked. It touches neither state nor back end. */
export function newCounter(spec: CounterSpec): NewCounter {
  const { name, shape, bitness, globalSumStep } = spec;
  checkName(name);
  checkShape(shape, bitness);
  const largestStep = bitness === 32 ? 2 ** 31 - 1 : Number.MAX_SAFE_INTEGER;
  checkRange(globalSumStep, "--global-sum-step", { min: 0, max: largestStep });
  if (statsOf(shape) !== undefined && (bitness !== 64 || globalSumStep !== 0)) {
    throw new HitctlError("USAGE", `--stats cannot go with ${bitness === 64 ? "--global-sum-step" : "--bitness 32"}`, {
      hint: "leave that out: statistics are kept for each CPU, and never wrap",
    });
  }
  const counter: Counter = { ...spec, id: newId(), enabled: true, rules: [] };
  const queries = spec.rules.map((wanted) => {
    const { rule, query } = newRule(counter.rules, wanted, shape);
    counter.rules.push(rule);
    return query;
  });
  return { counter, queries };
}

/** Needs the state lock held, and the name claimed. */
export async function makeCounter(backend: BackendName, { counter, queries }: NewCounter): Promise<CounterChange> {
  const store = counterObjects.storeIn(await startedStores(backend), backend);
  const added = await counterObjects.add({ backend, object: counter }, queries, () => store.create(counter, queries));
  counter.rules.forEach(announceTarget);
  return { ...added, counter };
}

export async function createCounter(spec: CounterSpec, choice: BackendChoice): Promise<CounterChange> {
  const made = newCounter(spec);
  const need = requirementsFor("counters", ...made.queries);
  const likely = candidatesFor(choice, need).slice(0, 1);
  const create = async (): Promise<CounterChange> => {
    await counterObjects.claim(spec.name);
    return tryBackends(choice, need, (backend) => makeCounter(backend, made));
  };
  return changingState(create, [...likely, ...counterObjects.backendsOf([spec.name])]);
}

/** What a rule that is attached anew takes over from its former self. */
type Inheritance = Pick<Query, "members"> & Pick<Target, "childrenLeftOut">;

/** Needs the state lock held. The new rule is the counter's last. */
export async function attachLocked(name: string, spec: RuleSpec, inherited?: Inheritance): Promise<CounterChange> {
  const stored = counterRecords.get(name);
  const { backend, object } = stored;
  const { rule, query } = newRule(object.rules, spec, object.shape);
  if (inherited) [query.members, rule.childrenLeftOut] = [inherited.members, inherited.childrenLeftOut];
  const counter = { ...object, rules: [...object.rules, rule] };
  checkCapable(backend, requirementsFor("counters", query), "attach it to a counter created with");
  const store = await counterObjects.storeOf(stored);
  const attach = (): Promise<Attached> => store.attach(counter, rule, query);
  const added = await counterObjects.add({ backend, object: counter }, [query], attach);
  announceTarget(rule);
  return { ...added, counter };
}

export async function attachRule(name: string, spec: RuleSpec): Promise<CounterChange> {
  checkProbeCount(spec);
  return counterObjects.locked([name], () => attachLocked(name, spec));
}

/** Needs the state lock held. Returns the tokens that it detached. */
export async function detachLocked(name: string, tokens: Names): Promise<string[]> {
  const stored = counterRecords.get(name);
  const { backend, object } = stored;
  const present = object.rules.map(({ token }) => token);
  const detached = tokens === "all" ? present : [...new Set(tokens)];
  const unknown = detached.find((token) => !present.includes(token));
  if (unknown !== undefined) {
    throw new HitctlError("NO_SUCH_RULE", `counter '${name}' has no rule with token ${unknown}`, {
      hint: `hitctl counter show ${name} lists its rules`,
    });
  }
  const store = await counterObjects.verifiedStoreOf(stored);
  const rules = object.rules.filter(({ token }) => !detached.includes(token));
  const gone = object.rules.filter((rule) => !rules.includes(rule));
  const doubts = (await targetCaveats(backend, gone)).filter((caveat) => !isExact([caveat]));
  const counter = { ...object, rules, ...(doubts.length > 0 && { caveats: [...(object.caveats ?? []), ...doubts] }) };
  const record = (): void => counterRecords.put({ backend, object: counter });
  await transact(backend, record, () => store.detach(counter));
  return detached;
}

export const detachRules = (name: string, tokens: Names): Promise<string[]> =>
  counterObjects.locked([name], () => detachLocked(name, tokens));

export const listCounters = (names: Names = "all"): Promise<ListedCounter[]> =>
  counterObjects.list(names, async (stored) => ({
    targetCaveats: await ruleCaveats(stored, await counterObjects.storeOf(stored)),
  }));

export const setCountersEnabled = (names: Names, enabled: boolean): Promise<string[]> =>
  counterObjects.locked(names, () => counterObjects.setEnabled(names, enabled));

async function checkUnused(name: string): Promise<void> {
  const users = notifierRecords.all().filter(({ object }) => object.errorCounter === name);
  for (const user of users) {
    if (await notifierObjects.isLost(user)) continue;
    throw new HitctlError("IN_USE", `counter '${name}' is the error counter of notifier '${user.object.name}'`, {
      hint: `run hitctl notifier remove ${user.object.name} first`,
    });
  }
}

export const destroyCounters = (names: Names): Promise<string[]> =>
  counterObjects.locked(names, () => counterObjects.removeAll(names, checkUnused));
