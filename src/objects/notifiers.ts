/** Making, changing and removing notifiers. */
import { backendNames, type BackendChoice, type BackendName } from "../counting/backend.ts";
import { type Counter, type Dimension, queryOf } from "../counting/counter.ts";
import { HitctlError } from "../common/errors.ts";
import { BUFFER_SIZE_RANGE, checkName, ERROR_COUNTER_SIZE, MAX_CAPTURES } from "../common/limits.ts";
import type { ListedNotifier } from "./listing.ts";
import {
  type Notifier,
  type Notifiers,
  type NotifierStatus,
  notifierQuery,
  withCaveats,
} from "../counting/notifier.ts";
import { checkRange } from "../common/quantities.ts";
import { startedStores } from "./backends.ts";
import { announceTarget, targetCaveats } from "./targets.ts";
import { resolveTarget } from "../targets/resolve.ts";
import type { Target } from "../query/scope.ts";
import { candidatesFor, requirementsFor, checkCapable, tryBackends, type Requirements } from "./choice.ts";
import { makeCounter, newCounter } from "./counters.ts";
import { putDoubts, withEarlierDoubts } from "./doubts.ts";
import type { Added, Names } from "./objects.ts";
import { counterRecords, newId, notifierRecords, type NotifierRecord, type Stored } from "./state/records.ts";
import { changingState } from "./state/transaction.ts";
import { checkExpressionList, checkLines, nextToken, checkProbeCount } from "./validation.ts";
import type { Query } from "../query/query.ts";
import { registry } from "../backends/registry.ts";
import { notifierObjects, counterObjects } from "./kinds.ts";

type Chosen = "enabled" | "token" | "errorCounter" | "errorIndex";

/** The `Chosen` members get a default, or the next free value, when they are left out. */
export type NotifierSpec = Omit<Notifier, "id" | Chosen> & Partial<Pick<Notifier, Chosen>>;

type CheckedSpec = NotifierSpec & Target & { query: Query };

export type NotifierChange = Added & { notifier: Notifier };

export const defaultErrorCounter = (backend: BackendName): string =>
  registry[backend].errorCounter ?? `errors-${backend}`;

function onlyDimension({ name, shape }: Counter): Dimension {
  const [dimension, another] = shape.kind === "indexed" ? shape.dimensions : [];
  if (dimension && !another) return dimension;
  throw new HitctlError("USAGE", `counter '${name}' cannot be an error counter, which has one dimension`, {
    hint: "create one with --size N, and name it with --error-counter",
  });
}

function indexesOfRules({ name, rules, shape }: Counter): number[] {
  return rules.map((rule) => {
    const { token, columns } = queryOf(rule, shape);
    const root = columns[0]?.expression.root;
    if (root?.kind === "integer") return Number(root.value);
    throw new HitctlError("IN_USE", `rule ${token} of error counter '${name}' may count at any index`, {
      hint: "share one with --error-counter-index, or name another --error-counter",
    });
  });
}

/** An index that no notifier or rule of the counter uses, and that holds nothing. */
async function freeIndex(stored: Stored<Counter>, { size, underflow, overflow }: Dimension): Promise<number> {
  const { object: counter } = stored;
  const { rows } = await (await counterObjects.storeOf(stored)).read(counter, { perCpu: false, zeros: false });
  const users = notifierRecords.all().filter(({ object }) => object.errorCounter === counter.name);
  const taken = new Set([
    underflow,
    overflow,
    ...rows.map(({ index }) => index?.[0]),
    ...users.map(({ object }) => object.errorIndex),
    ...indexesOfRules(counter),
  ]);
  for (let index = 0; index < size; index++) if (!taken.has(index)) return index;
  throw new HitctlError("IN_USE", `error counter '${counter.name}' has no free index`, {
    hint: `share one with --error-counter-index, or free those of removed notifiers with hitctl counter clear ${counter.name}`,
  });
}

const checkErrorIndex = ({ errorIndex = 0 }: NotifierSpec, size: number): number =>
  checkRange(errorIndex, "--error-counter-index", { min: 0, max: size - 1 });

async function addWith({ query: parsed, ...spec }: CheckedSpec, errors: Stored<Counter>): Promise<NotifierChange> {
  const { backend, object: counter } = errors;
  const dimension = onlyDimension(counter);
  checkErrorIndex(spec, dimension.size);
  await counterObjects.storeOf(errors);
  const notifier: Notifier & Target = {
    ...spec,
    id: newId(),
    enabled: spec.enabled ?? true,
    token: spec.token ?? nextToken(notifierRecords.all().map(({ object }) => object)),
    errorCounter: counter.name,
    errorIndex: spec.errorIndex ?? (await freeIndex(errors, dimension)),
  };
  const query = { ...parsed, token: notifier.token, scope: notifier.scope };
  const store = notifierObjects.storeIn(await startedStores(backend), backend);
  const add = (): ReturnType<Notifiers["add"]> => store.add(notifier, counter, query);
  const added = await notifierObjects.add({ backend, object: notifier }, [query], add);
  announceTarget(notifier);
  return { ...added, notifier };
}

/** Makes the back end's default error counter if need be, and takes it back if the notifier fails. */
async function addWithDefault(spec: CheckedSpec, backend: BackendName): Promise<NotifierChange> {
  const name = defaultErrorCounter(backend);
  const existing = counterRecords.find(name);
  if (existing && !(await counterObjects.isLost(existing))) {
    if (existing.backend === backend) return addWith(spec, existing);
    const message = `the default error counter of ${backend} is '${name}', but that is a counter on ${existing.backend}`;
    throw new HitctlError("NAME_IN_USE", message, {
      hint: "create one with --size N, and name it with --error-counter",
    });
  }
  checkErrorIndex(spec, ERROR_COUNTER_SIZE);
  await counterObjects.claim(name);
  const shape = { kind: "indexed" as const, dimensions: [{ size: ERROR_COUNTER_SIZE }] };
  const made = newCounter({ name, shape, bitness: 64, globalSumStep: 0, coalesceHits: false, rules: [] });
  await makeCounter(backend, made);
  try {
    return await addWith(spec, { backend, object: made.counter });
  } catch (error) {
    await counterObjects.remove(name);
    throw error;
  }
}

async function addWithNamed(
  spec: CheckedSpec,
  name: string,
  choice: BackendChoice,
  need: Requirements,
): Promise<NotifierChange> {
  const found = counterRecords.find(name);
  const defaultOf = backendNames.find((backend) => defaultErrorCounter(backend) === name);
  const backend = found?.backend ?? defaultOf ?? counterRecords.get(name).backend;
  if (choice !== "auto" && choice !== backend) {
    throw new HitctlError("USAGE", `error counter '${name}' belongs to the ${backend} back end, not ${choice}`, {
      hint: `use --backend ${backend}, or another --error-counter`,
    });
  }
  checkCapable(backend, need, "use an error counter created with");
  return found && backend !== defaultOf ? addWith(spec, found) : addWithDefault(spec, backend);
}

/** Checks what needs neither state nor back end. */
export function checkNotifier(spec: NotifierSpec): Requirements & { query: Query } {
  checkName(spec.name);
  if (spec.errorCounter !== undefined) checkName(spec.errorCounter);
  checkExpressionList(spec.captures, "--capture", MAX_CAPTURES);
  checkLines(spec.lines, spec.captures, "--capture");
  if (spec.bufferSize !== undefined) checkRange(spec.bufferSize, "--buffer-size", BUFFER_SIZE_RANGE);
  checkProbeCount(spec);
  const query = notifierQuery({ token: "", ...spec });
  return { ...requirementsFor("notifiers", query), query };
}

export async function addNotifier(given: NotifierSpec, choice: BackendChoice): Promise<NotifierChange> {
  const need = checkNotifier(given);
  const likely = candidatesFor(choice, need).slice(0, 1);
  const spec = { ...given, ...resolveTarget(given.scope), query: need.query };
  const add = async (): Promise<NotifierChange> => {
    await notifierObjects.claim(spec.name);
    if (spec.errorCounter !== undefined) return addWithNamed(spec, spec.errorCounter, choice, need);
    return tryBackends(choice, need, (backend) => addWithDefault(spec, backend));
  };
  const ofErrorCounter = spec.errorCounter === undefined ? [] : counterObjects.backendsOf([spec.errorCounter]);
  return changingState(add, [...likely, ...ofErrorCounter, ...notifierObjects.backendsOf([spec.name])]);
}

/** The back end's status, with the caveats that follow from its numbers and its scope. It needs no lock. */
export async function presentStatus(store: Notifiers, { backend, object }: Stored<Notifier>): Promise<NotifierStatus> {
  const ofTarget = await targetCaveats(backend, [object], () => store.members?.(object));
  return withCaveats(await store.status(object), ofTarget);
}

/** The present status, with the doubts of earlier reads. Needs the state lock held. */
export async function notifierStatus(stored: Stored<NotifierRecord>): Promise<NotifierStatus> {
  const status = await presentStatus(await notifierObjects.storeOf(stored), stored);
  const caveats = withEarlierDoubts(status.caveats, stored.object.doubts);
  putDoubts(notifierRecords, stored, caveats);
  return { ...status, caveats };
}

export const listNotifiers = (names: Names = "all"): Promise<ListedNotifier[]> =>
  notifierObjects.list(names, async (stored) => ({ status: await notifierStatus(stored) }));

export const setNotifiersEnabled = (names: Names, enabled: boolean): Promise<string[]> =>
  notifierObjects.locked(names, () => notifierObjects.setEnabled(names, enabled));

export const removeNotifiers = (names: Names): Promise<string[]> =>
  notifierObjects.locked(names, () => notifierObjects.removeAll(names));
