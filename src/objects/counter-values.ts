/** Reading, resetting and adding to the values of named counters. */
import { type Caveat, distinctCaveats } from "../counting/caveats.ts";
import { cellCount } from "../counting/cells.ts";
import { GLOBAL_CPU } from "../counting/counter.ts";
import type { Counter, ReadRequest, Reading, RowSink, Selection } from "../counting/counter.ts";
import { HitctlError } from "../common/errors.ts";
import { checkLimit, MAX_CELLS } from "../common/limits.ts";
import { checkRange } from "../common/quantities.ts";
import { checkOrder, ResultBuilder, type Arrangement, type CountResult } from "../counting/result.ts";
import { ruleCaveats } from "./targets.ts";
import { objectLock, removeObjectLock, withLock } from "./state/locks.ts";
import { counterRecords, hasCode, type CounterRecord, type Stored } from "./state/records.ts";
import { withState } from "./state/transaction.ts";
import { checkIndex, checkIndexCount, checkLines, cpuCount, notIndexed } from "./validation.ts";
import { columnOf } from "../query/columns.ts";
import { isWhole } from "../counting/selection.ts";
import { IndexZeros } from "../counting/zeros.ts";
import { counterObjects, smallestRead } from "./kinds.ts";
import { apartFrom, doubtsAmong, putDoubts, withEarlierDoubts } from "./doubts.ts";

export interface CounterQuery extends Selection, Arrangement {
  perCpu?: boolean;
  /** Only this CPU's rows of a per-CPU reading. */
  cpu?: number;
  zeros?: boolean;
  lines?: boolean;
  window?: ReadRequest["window"];
}

type ReadMethod = "read" | "beginReset";

interface Taken {
  /** Those of the back end, of the scopes and of earlier reads. */
  caveats: Caveat[];
  finish(): CountResult;
}

function checkSelection({ shape }: Counter, { index, keyGlob }: Selection): void {
  if (shape.kind === "keyed") {
    if (index) throw notIndexed();
  } else if (keyGlob !== undefined) {
    throw new HitctlError("USAGE", "--key needs a keyed counter, and this one is indexed", { hint: "use --index" });
  } else if (index) {
    checkIndexCount(index.length, shape.dimensions);
    shape.dimensions.forEach((dimension, i) => checkIndex(index[i] ?? 0, dimension));
  }
}

function requestFor(counter: Counter, query: CounterQuery): ReadRequest {
  const { index, keyGlob, cpu, perCpu = false, zeros = false, window, lines } = query;
  checkLines(lines, counter.shape.kind === "keyed" ? counter.shape.by : [], "the counter's --by");
  checkOrder(query.sort, counter.shape);
  checkSelection(counter, query);
  if (cpu !== undefined) checkRange(cpu, "CPU", { min: GLOBAL_CPU, max: cpuCount() - 1 });
  if (zeros && perCpu && !index && counter.shape.kind === "indexed") {
    const rows = cellCount(counter.shape.dimensions) * (cpuCount() + 1);
    checkLimit(rows, MAX_CELLS, "rows can be read with --zeros", "leave out --zeros, or select with --index");
  }
  return { index, keyGlob, perCpu, cpu, zeros: zeros || index !== undefined, window, lines };
}

function builderFor({ backend, object }: Stored<Counter>, query: CounterQuery): ResultBuilder {
  const { shape, rules } = object;
  const sources = shape.kind === "keyed" ? [shape.by] : rules.map(({ index = [] }) => index);
  const columns = sources.map((texts) => texts.map((text) => columnOf(text)));
  return new ResultBuilder({ backend, shape, columns, rules, perCpu: query.perCpu ?? false }, query);
}

/** The back end's reading, with the caveats that follow from the rules' scopes. */
async function readingOf(
  stored: Stored<Counter>,
  request: ReadRequest,
  method: ReadMethod,
  sink?: RowSink,
): Promise<Reading> {
  const store = await counterObjects.storeOf(stored);
  // First, so that a result which says that a target has gone holds all its hits.
  const ofTargets = await ruleCaveats(stored, store);
  const reading = await store[method](stored.object, request, sink);
  return { ...reading, caveats: [...reading.caveats, ...ofTargets] };
}

/** Needs the state lock held. The slow work of adding zeros and sorting is left to the function that it returns. */
async function take(stored: Stored<CounterRecord>, query: CounterQuery, method: ReadMethod): Promise<Taken> {
  const { shape, doubts, caveats: recorded = [] } = stored.object;
  const request = requestFor(stored.object, query);
  const builder = builderFor(stored, query);
  const ofCpu: RowSink =
    query.cpu === undefined ? builder : { push: (row) => row.cpu === query.cpu && builder.push(row) };
  const wantsEveryCell = shape.kind === "indexed" && request.zeros && !request.index;
  const zeros = wantsEveryCell ? new IndexZeros(ofCpu, shape.dimensions, request.perCpu) : undefined;
  const sink = zeros ?? ofCpu;
  const { rows, ...reading } = await readingOf(stored, zeros ? { ...request, zeros: false } : request, method, sink);
  const caveats = withEarlierDoubts(reading.caveats, doubts);
  putDoubts(counterRecords, stored, caveats);
  const finish = (): CountResult => {
    for (const row of rows) sink.push(row);
    zeros?.fill();
    return builder.finish({ ...reading, rows: [], caveats: distinctCaveats([...caveats, ...recorded]) });
  };
  return { caveats, finish };
}

/** A counter's values, with the settings that it had at that moment. A caller that knows its back end spares a look. */
export async function readWithSettings(
  name: string,
  query: CounterQuery,
  backends = counterObjects.backendsOf([name]),
): Promise<{ counter: Counter; result: CountResult }> {
  const { counter, finish } = await withState(async () => {
    const stored = counterRecords.get(name);
    return { counter: stored.object, ...(await take(stored, query, "read")) };
  }, backends);
  return { counter, result: finish() };
}

export const readCounter = async (name: string, query: CounterQuery = {}): Promise<CountResult> =>
  (await readWithSettings(name, query)).result;

/** Takes the caveats about counts that were just reset out of the record. If the disk is full, the caveats stay. */
function forgetCaveats(stored: Stored<CounterRecord>, spent: readonly Caveat[]): void {
  if (spent.length === 0) return;
  const caveats = stored.object.caveats?.slice(spent.length);
  try {
    counterRecords.put({ ...stored, object: { ...stored.object, caveats } });
  } catch (error) {
    if (!hasCode(error, "IO_ERROR")) throw error;
  }
}

/**
 * Forgets the doubts that a reset has reported. One whose cause is still there concerns the new counts too, and only
 * another read tells which those are. If that fails, the reset is done all the same, and the doubts stay.
 */
async function forgetDoubts(stored: Stored<CounterRecord>, reported: readonly Caveat[]): Promise<void> {
  if (doubtsAmong(reported).length === 0) return;
  try {
    const { caveats } = await readingOf(stored, smallestRead(stored.object), "read");
    putDoubts(counterRecords, stored, withEarlierDoubts(caveats, apartFrom(stored.object.doubts ?? [], reported)));
  } catch (error) {
    if (!(error instanceof HitctlError)) throw error;
  }
}

/**
 * Takes away just what `deliver` was given, and only once it has returned: if the output fails, nothing is lost.
 * Only other resets of this counter wait for a slow reader; the state lock is free meanwhile.
 */
export async function resetCounter(
  name: string,
  query: Omit<CounterQuery, "perCpu" | "cpu" | "limit">,
  deliver?: (result: CountResult) => void | Promise<void>,
): Promise<CountResult> {
  const { id } = counterRecords.get(name).object;
  const ifUnchanged = (): Stored<CounterRecord> | undefined => {
    const stored = counterRecords.find(name);
    if (stored?.object.id === id) return stored;
    removeObjectLock(id);
    return undefined;
  };
  const taken = await withLock(objectLock(id), async () => {
    const begun = await counterObjects.locked([name], async () => {
      const stored = ifUnchanged();
      return stored && { recorded: stored.object.caveats ?? [], ...(await take(stored, query, "beginReset")) };
    });
    if (!begun) return undefined;
    const result = begun.finish();
    await deliver?.(result);
    await counterObjects.locked([name], async () => {
      const stored = ifUnchanged();
      if (!stored) return;
      await (await counterObjects.storeOf(stored)).commitReset(stored.object);
      if (!isWhole(query)) return;
      forgetCaveats(stored, begun.recorded);
      await forgetDoubts(counterRecords.get(name), begun.caveats);
    });
    return result;
  });
  // Nothing is taken if the name has meanwhile passed to another counter, which has another lock, or to none.
  return taken ?? resetCounter(name, query, deliver);
}

export function addToCounter(name: string, index: number[], amount: bigint): Promise<void> {
  return counterObjects.locked([name], async () => {
    const stored = counterRecords.get(name);
    checkSelection(stored.object, { index });
    const bound = 2n ** BigInt(stored.object.bitness - 1);
    checkRange(amount, "--value", { min: -bound, max: bound - 1n });
    await (await counterObjects.storeOf(stored)).add(stored.object, index, amount);
  });
}
