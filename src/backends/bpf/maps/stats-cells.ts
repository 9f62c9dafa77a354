/**
 * The maps of a counter with `--stats`. Programs add to one of two banks. A reader has them change banks, moves what
 * the other one holds into a `Ledger`, and clears it; so all the numbers of a reading are of the same hits.
 */
import { BPF_NOEXIST } from "../../../abi/bpf.ts";
import {
  add,
  and,
  call,
  jumpIf,
  Label,
  load,
  loadMap,
  loadMapValue,
  lsh,
  mov,
  rsh,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { Key, KeyedShape } from "../../../counting/counter.ts";
import type { Ledger } from "../../../counting/ledger.ts";
import type { Selector } from "../../../counting/selection.ts";
import type { Distribution } from "../../../counting/statistics.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { possibleCpuCount } from "../../../sys/kernel/cpus.ts";
import type { CellFinder, Hit } from "../code/actions.ts";
import { FRAME, pointTo, SCRATCH, Slot } from "../code/frame.ts";
import { admitRow, buildRow, type RowFormat } from "../code/row.ts";
import type { StatsCode } from "../code/statistics.ts";
import { activeBank, createKeyedBank, decodeKey, findActiveBank } from "./hash-cells.ts";
import { WORD, type RowLayout } from "./rows.ts";
import type { SmallKeys } from "./small-keys.ts";
import { decodeShare, decodeSlots, HashedWord, PAGE_BITS, PAGE_SLOTS, SLOTS, StatsWord } from "./stats-layout.ts";

interface StatsCells {
  /** Adds what a bank holds to the ledger; no program may be using it. Returns the step that clears it, unless it is empty. */
  collect(bank: BpfMap, ledger: Ledger): (() => void) | undefined;
}

const DENSE_WORDS = StatsWord.rest + SLOTS;
const MAX_DENSE_BYTES = 32 * 1024 ** 2;

/** For a few keys that are known in advance: each has every slot, in an array. */
export class DenseStats implements StatsCells {
  constructor(private readonly keys: SmallKeys) {}

  static fits({ count }: SmallKeys): boolean {
    return count * possibleCpuCount() * DENSE_WORDS * WORD <= MAX_DENSE_BYTES;
  }

  createBank(): BpfMap {
    const sizes = { valueSize: DENSE_WORDS * WORD, entries: this.keys.count };
    return BpfMap.create({ type: "PERCPU_ARRAY", name: "stats", ...sizes });
  }

  finder(selector: BpfMap, code: StatsCode): CellFinder {
    return {
      prepare: (impossible) => findActiveBank(selector, impossible),
      find: (hit, noRoom) => [
        [this.keys.number(hit, noRoom), store(4, FRAME, Slot.transfer, "r0")],
        [activeBank, pointTo("r2", FRAME, Slot.transfer), call("map_lookup_elem"), jumpIf("r0", "==", 0, noRoom)],
      ],
      cell: {
        add: (unsigned, { done }) => [
          [mov("r5", "r0"), code.record(unsigned), jumpIf("r0", ">=", SLOTS, done)],
          [lsh("r0", Math.log2(WORD)), add("r5", "r0"), code.increment("r5", StatsWord.rest * WORD)],
        ],
      },
    };
  }

  collect(bank: BpfMap, ledger: Ledger): (() => void) | undefined {
    const words = new BigUint64Array(DENSE_WORDS * possibleCpuCount());
    const value = Buffer.from(words.buffer);
    const used = new Set<number>();
    for (let number = 0; number < this.keys.count; number++) {
      bank.lookup(u32Bytes(number), value);
      for (let cpu = 0, at = 0; at < words.length; cpu++, at += DENSE_WORDS) {
        const share = decodeShare(words, at);
        if (!share) continue;
        share.count = decodeSlots(share, words.subarray(at + StatsWord.rest, at + DENSE_WORDS), 0);
        ledger.add(this.keys.keyOf(number), cpu, share);
        used.add(number);
      }
    }
    value.fill(0);
    return used.size === 0 ? undefined : () => used.forEach((number) => bank.update(u32Bytes(number), value));
  }
}

/** The maps that both banks of hashed cells use. */
export interface StatsTables {
  /** The keys that have room. It outlasts the banks' contents, so that a key which has a row never loses its room. */
  admitted: BpfMap;
  /** By a cell's id and a page's number: the slots of one power of two. */
  pages: BpfMap;
}

export const HASHED_CELL_BYTES = HashedWord.end * WORD;
const PAGE_KEY_BYTES = 2 * WORD;
const PAGE_BYTES = PAGE_SLOTS * WORD;
const PAGE_COUNTS = { min: 16_384, max: 1_048_576 };

/** Few keys are hit on many CPUs and over many powers of two, so a key's allowance does not grow past eight CPUs. */
function pageCount(maxKeys: number): number {
  const cpus = possibleCpuCount();
  const wanted = Math.max(maxKeys * 4 * Math.min(Math.max(cpus, 2), 8), cpus * 1024);
  return Math.min(Math.max(wanted, PAGE_COUNTS.min), PAGE_COUNTS.max);
}

/** Cells in per-CPU hash maps. A value that finds no room for its page is in everything but the buckets. */
export class HashedStats implements StatsCells {
  constructor(
    private readonly shape: KeyedShape,
    private readonly layout: RowLayout,
    private readonly labelOf: (number: number) => string,
    private readonly tables: StatsTables,
  ) {}

  static createBank({ maxKeys }: KeyedShape, layout: RowLayout): BpfMap {
    return createKeyedBank(maxKeys, layout.size, HASHED_CELL_BYTES);
  }

  static createTable(name: keyof StatsTables, { maxKeys }: KeyedShape, layout: RowLayout): BpfMap {
    const sizes = {
      admitted: { keySize: layout.size, valueSize: 1, entries: maxKeys },
      pages: { keySize: PAGE_KEY_BYTES, valueSize: PAGE_BYTES, entries: pageCount(maxKeys) },
    };
    return BpfMap.create({ type: "HASH", name, ...sizes[name] });
  }

  finder(selector: BpfMap, code: StatsCode, format: RowFormat): CellFinder {
    const { admitted, pages } = this.tables;
    const find = (hit: Hit, noRoom: Label): Listing => {
      const [key, build] = buildRow(hit.code, format);
      const admit = findOrAdd(loadMap("r1", admitted), key, hit, noRoom, admitRow(hit.code, key, format));
      return [build, findOrAdd(activeBank, key, hit, noRoom, admit)];
    };
    const addValue = (unsigned: boolean, hit: Hit): Listing => {
      const key = hit.code.environment.scratch.allocate(PAGE_KEY_BYTES + WORD);
      const [page, slot] = [key + WORD, key + PAGE_KEY_BYTES];
      return [
        [mov("r5", "r0"), code.increment("r5", HashedWord.count * WORD)],
        // No two shares have the same address, which makes that an id with no need to hand any out.
        [store(8, "r5", HashedWord.id * WORD, "r5"), load(8, "r0", "r5", HashedWord.id * WORD)],
        [store(8, SCRATCH, key, "r0"), code.record(unsigned), store(8, SCRATCH, slot, "r0")],
        [rsh("r0", PAGE_BITS), store(8, SCRATCH, page, "r0"), findOrAdd(loadMap("r1", pages), key, hit, hit.done)],
        [load(8, "r1", SCRATCH, slot), and("r1", PAGE_SLOTS - 1), lsh("r1", Math.log2(WORD)), add("r0", "r1")],
        code.increment("r0", 0),
      ];
    };
    return { prepare: (impossible) => findActiveBank(selector, impossible), find, cell: { add: addValue } };
  }

  private keyAt(keys: Buffer, entry: number): Key {
    return decodeKey(this.shape, this.layout, keys, entry * this.layout.size, this.labelOf);
  }

  collect(bank: BpfMap, ledger: Ledger): (() => void) | undefined {
    const cpuCount = possibleCpuCount();
    const shares = new Map<bigint, { key: Key; cpu: number; share: Distribution }>();
    const cellKeys: Buffer[] = [];
    for (const { keys, values, count } of bank.batches(this.layout.size, HASHED_CELL_BYTES * cpuCount)) {
      const words = wordsOf(values);
      if (count > 0) cellKeys.push(Buffer.from(keys.subarray(0, count * this.layout.size)));
      for (let entry = 0, at = 0; entry < count; entry++) {
        const key = this.keyAt(keys, entry);
        for (let cpu = 0; cpu < cpuCount; cpu++, at += HashedWord.end) {
          const share = decodeShare(words, at);
          if (!share) continue;
          share.count = words[at + HashedWord.count] ?? 0n;
          shares.set(words[at + HashedWord.id] ?? 0n, { key, cpu, share });
        }
      }
    }
    if (cellKeys.length === 0) return undefined;
    const pageKeys: bigint[] = [];
    for (const { keys, values, count } of this.tables.pages.batches(PAGE_KEY_BYTES, PAGE_BYTES)) {
      const [names, slots] = [wordsOf(keys), wordsOf(values)];
      for (let entry = 0; entry < count; entry++) {
        const [id, page] = [names[2 * entry] ?? 0n, names[2 * entry + 1] ?? 0n];
        const share = shares.get(id)?.share;
        if (!share) continue;
        decodeSlots(share, slots.subarray(entry * PAGE_SLOTS, (entry + 1) * PAGE_SLOTS), Number(page) * PAGE_SLOTS);
        pageKeys.push(id, page);
      }
    }
    for (const { key, cpu, share } of shares.values()) ledger.add(key, cpu, share);
    return () => {
      // Pages first: only the cells tell which are this bank's, should the command be killed halfway.
      this.tables.pages.deleteAll(Buffer.from(BigUint64Array.from(pageKeys).buffer), pageKeys.length / 2);
      for (const keys of cellKeys) bank.deleteAll(keys, keys.length / this.layout.size);
    };
  }

  /** Gives the room of the selected keys to whichever are hit next, and says how many they are. */
  release(selector: Selector): number {
    const { size } = this.layout;
    const selected: Buffer[] = [];
    for (const { keys, count } of this.tables.admitted.batches(size, 1)) {
      for (let entry = 0; entry < count; entry++) {
        if (selector.has({ key: this.keyAt(keys, entry) }))
          selected.push(Buffer.from(keys.subarray(entry * size, (entry + 1) * size)));
      }
    }
    const keys = Buffer.alloc(selected.length * size);
    selected.forEach((key, i) => key.copy(keys, i * size));
    this.tables.admitted.deleteAll(keys, selected.length);
    return selected.length;
  }
}

const wordsOf = ({ buffer, byteOffset, length }: Buffer): BigUint64Array =>
  new BigUint64Array(buffer, byteOffset, length / WORD);

/** Leaves in r0 the value of the key that is in the scratch area. One that is new starts as zeros, after `admit`. */
function findOrAdd(map: Listing, key: number, { code }: Hit, noRoom: Label, admit: Listing = false): Listing {
  const zeros = code.environment.constants(Buffer.alloc(PAGE_BYTES));
  const lookUp = [map, pointTo("r2", SCRATCH, key), call("map_lookup_elem")];
  const found = new Label();
  return [
    [lookUp, jumpIf("r0", "!=", 0, found), admit],
    [map, pointTo("r2", SCRATCH, key), loadMapValue("r3", zeros), mov("r4", BPF_NOEXIST), call("map_update_elem")],
    [lookUp, jumpIf("r0", "==", 0, noRoom), found],
  ];
}
