import { BPF_NOEXIST, mapInfo } from "../../../abi/bpf.ts";
import { call, jumpIf, Label, load, loadMap, mov, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { mergeRows, pushRows } from "../../../counting/cells.ts";
import type { Key, KeyedShape, ReadRequest, Row, RowSink } from "../../../counting/counter.ts";
import { checkLimit } from "../../../common/limits.ts";
import { sizeText } from "../../../common/quantities.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { possibleCpuCount } from "../../../sys/kernel/cpus.ts";
import { FRAME, lookUpIndex, pointTo, SCRATCH, Slot, zero } from "../code/frame.ts";
import { admitRow, buildRow, type RowFormat } from "../code/row.ts";
import type { CellFinder, Hit } from "../code/actions.ts";
import { Tag, WORD, type RowLayout } from "./rows.ts";
import type { CellLayout, Taken } from "./cell-layout.ts";
import { TEMPLATE_COLUMN } from "../../../query/query.ts";
import { isWhole, type Selector } from "../../../counting/selection.ts";

/**
 * Programs count into the `active` bank, which they find through `selector`. Changing that map returns only when every
 * program that could still be using the other bank has ended, and then keys can be deleted there with no hit lost.
 */
export interface Banks {
  selector: BpfMap;
  active: BpfMap;
  /** The first reset makes this bank, which holds the hits that came during a partial or interrupted reset. */
  idle: BpfMap | undefined;
}

const ONLY_ENTRY = u32Bytes(0);
const MAX_BANK_BYTES = 1024 ** 3;
/** A hash element's header, its pointer to the values, and a bucket. */
const KERNEL_BYTES_PER_KEY = 72;
/** A reset deletes keys of up to this size in all in one call, which no signal cuts short. */
const DELETION_BYTES = 16 * 1024 ** 2;
const MANY_KEYS = 16_384;

export function createKeyedBank(maxKeys: number, keySize: number, valueSize: number): BpfMap {
  // The kernel takes a map's memory all at once, and would sooner kill other processes than say no.
  const fitting = Math.floor(MAX_BANK_BYTES / (KERNEL_BYTES_PER_KEY + keySize + valueSize * possibleCpuCount()));
  const what = `of these keys fit in ${sizeText(MAX_BANK_BYTES)} on this machine`;
  checkLimit(maxKeys, fitting, what, "lower --max-keys, or use fewer strings in --by");
  return BpfMap.create({ type: "PERCPU_HASH", name: "keys", keySize, valueSize, entries: maxKeys });
}

export const activate = (selector: BpfMap, bank: BpfMap): void => selector.update(ONLY_ENTRY, u32Bytes(bank.fd));

/** Code that runs once for a hit, so that `activeBank` can put that map in r1. */
export const findActiveBank = (selector: BpfMap, impossible: Label): Listing => [
  [mov("r0", 0), lookUpIndex(selector), jumpIf("r0", "==", 0, impossible)],
  store(8, FRAME, Slot.bank, "r0"),
];

export const activeBank: Listing = load(8, "r1", FRAME, Slot.bank);

export function decodeKey(
  { by }: KeyedShape,
  layout: RowLayout,
  keys: Buffer,
  at: number,
  labelOf: Reader["labelOf"],
): Key {
  const key: Key = {};
  const names = keys[at] === Tag.TEMPLATE ? [TEMPLATE_COLUMN] : by;
  for (let column = 0; column < layout.columns.length; column++)
    key[names[column] ?? ""] = layout.valueAt(keys, at, column, labelOf);
  return key;
}

export function createSelector(bank: BpfMap): BpfMap {
  const selector = BpfMap.create({ type: "ARRAY_OF_MAPS", name: "selector", valueSize: 4, entries: 1, inner: bank });
  activate(selector, bank);
  return selector;
}

export function sortBanks(selector: BpfMap, first: BpfMap, second: BpfMap | undefined): Banks {
  const activeId = Buffer.alloc(4);
  selector.lookup(ONLY_ENTRY, activeId);
  const secondIsActive = second !== undefined && second.info(mapInfo).id === activeId.readUInt32LE();
  return secondIsActive ? { selector, active: second, idle: first } : { selector, active: first, idle: second };
}

/** The keys and values of a bank that is read whole, by the key's bytes. */
type Contents = Map<string, BigInt64Array>;

type Visitor = (keys: Buffer, keyAt: number, words: BigInt64Array, at: number) => void;

/** Keyed cells, in per-CPU hash maps. */
export class HashCells {
  private readonly cpuCount = possibleCpuCount();
  private readonly wordsPerKey: number;

  constructor(
    private readonly cell: CellLayout,
    private readonly shape: KeyedShape,
    private readonly layout: RowLayout,
  ) {
    this.wordsPerKey = cell.words * this.cpuCount;
  }

  createBank(): BpfMap {
    return createKeyedBank(this.shape.maxKeys, this.layout.size, this.cell.size);
  }

  /** With a selector, hits go to whichever bank is active; with a bank, always to that one. */
  finder(where: { selector: BpfMap } | { bank: BpfMap }, format: RowFormat): CellFinder {
    const bank = "bank" in where ? loadMap("r1", where.bank) : activeBank;
    const prepare = (impossible: Label): Listing => "selector" in where && findActiveBank(where.selector, impossible);
    const find = ({ code }: Hit, noRoom: Label): Listing => {
      const [key, build] = buildRow(code, format);
      const empty = code.environment.scratch.allocate(this.cell.size);
      const lookUp = [bank, pointTo("r2", SCRATCH, key), call("map_lookup_elem")];
      const found = new Label();
      return [
        [build, lookUp, jumpIf("r0", "!=", 0, found)],
        [admitRow(code, key, format), zero(SCRATCH, empty, this.cell.size)],
        [bank, pointTo("r2", SCRATCH, key), pointTo("r3", SCRATCH, empty), mov("r4", BPF_NOEXIST)],
        [call("map_update_elem"), lookUp, jumpIf("r0", "==", 0, noRoom)],
        found,
      ];
    };
    return { cell: this.cell, prepare, find };
  }

  private walk(bank: BpfMap, visit: Visitor, isDone?: () => boolean): void {
    const { layout, wordsPerKey } = this;
    for (const { keys, values, count } of bank.batches(layout.size, wordsPerKey * WORD)) {
      const words = new BigInt64Array(values.buffer, values.byteOffset, count * wordsPerKey);
      for (let entry = 0; entry < count; entry++) visit(keys, entry * layout.size, words, entry * wordsPerKey);
      if (isDone?.()) return;
    }
  }

  /** It stops once it has more than `enough` keys. */
  private contents(bank: BpfMap | undefined, enough = Infinity): Contents {
    const contents: Contents = new Map();
    const copy: Visitor = (keys, keyAt, words, at) => {
      contents.set(keys.toString("latin1", keyAt, keyAt + this.layout.size), words.slice(at, at + this.wordsPerKey));
    };
    if (bank) this.walk(bank, copy, () => contents.size > enough);
    return contents;
  }

  /**
   * Gives `reader` the selected rows of `bank`, with `leftovers` added, and returns the leftovers among those.
   * `onKey` hears whether each key of `bank` was selected.
   */
  private collect(bank: BpfMap, leftovers: Contents, reader: Reader, onKey?: (isSelected: boolean) => void): Contents {
    const { layout, cell, shape } = this;
    const { request, selector, labelOf } = reader;
    const unmerged: Row[] = [];
    const rows = layout.stacks ? unmerged : reader.rows;
    const selectedLeftovers: Contents = new Map();
    const push = (keys: Buffer, keyAt: number, words: BigInt64Array, at: number): boolean => {
      const place = { key: decodeKey(shape, layout, keys, keyAt, labelOf) };
      if (!selector.has(place)) return false;
      pushRows(rows, place, cell.decodeAll(words, at, this.cpuCount), request);
      return true;
    };
    this.walk(bank, (keys, keyAt, words, at) => {
      const bytes = leftovers.size > 0 ? keys.toString("latin1", keyAt, keyAt + layout.size) : undefined;
      const leftover = bytes && leftovers.get(bytes);
      if (leftover) {
        cell.merge(words, at, leftover);
        leftovers.delete(bytes);
      }
      const isSelected = push(keys, keyAt, words, at);
      onKey?.(isSelected);
      if (leftover && isSelected) selectedLeftovers.set(bytes, leftover);
    });
    for (const [bytes, words] of leftovers) {
      if (push(Buffer.from(bytes, "latin1"), 0, words, 0)) selectedLeftovers.set(bytes, words);
    }
    for (const row of mergeRows(unmerged)) reader.rows.push(row);
    return selectedLeftovers;
  }

  read({ active, idle }: Omit<Banks, "selector">, reader: Reader): void {
    // A reset that failed, or is under way, leaves most keys in the idle bank. Then it is the other that is copied.
    const leftovers = this.contents(idle, MANY_KEYS);
    if (idle && leftovers.size > MANY_KEYS) this.collect(idle, this.contents(active), reader);
    else this.collect(active, leftovers, reader);
  }

  take({ selector, active, idle }: Banks & { idle: BpfMap }, reader: Reader): Taken {
    const leftovers = this.contents(idle);
    activate(selector, idle);
    const marks = new Uint8Array(this.shape.maxKeys);
    let [walked, selected] = [0, 0];
    const selectedLeftovers = this.collect(active, leftovers, reader, (isSelected) => {
      marks[walked++] = Number(isSelected);
      if (isSelected) selected++;
    });
    const commit = (): void => {
      if (selected > 0) this.deleteMarked(active, marks);
      if (isWhole(reader.request) && selectedLeftovers.size === 0) return;
      activate(selector, active);
      this.subtract(idle, selectedLeftovers);
    };
    return { commit, keys: selected + selectedLeftovers.size };
  }

  /** `marks` go by the order of a walk, which is the same each time while no program uses the bank. */
  private deleteMarked(bank: BpfMap, marks: Uint8Array): void {
    const { size } = this.layout;
    const room = Math.min(marks.length, Math.floor(DELETION_BYTES / size));
    const doomed = Buffer.allocUnsafeSlow(room * size);
    let [walked, count] = [0, 0];
    this.walk(bank, (keys, keyAt) => {
      if (marks[walked++] === 0) return;
      for (let byte = 0; byte < size; byte++) doomed[count * size + byte] = keys[keyAt + byte] as number;
      if (++count < room) return;
      bank.deleteAll(doomed, count);
      count = 0;
    });
    bank.deleteAll(doomed, count);
  }

  /** Takes `taken` away from a bank, which no program may be using. */
  private subtract(bank: BpfMap, taken: Contents): void {
    const words = new BigInt64Array(this.wordsPerKey);
    const value = Buffer.from(words.buffer);
    for (const [bytes, shares] of taken) {
      const key = Buffer.from(bytes, "latin1");
      if (!bank.lookup(key, value)) continue;
      for (let at = 0; at < words.length; at += this.cell.words) this.cell.subtract(words, at, shares, at);
      if (words.some((word) => word !== 0n)) bank.update(key, value);
      else bank.delete(key);
    }
  }
}

export interface Reader {
  rows: RowSink;
  request: ReadRequest;
  selector: Selector;
  labelOf(number: number): string;
}
