import { tablesWithDebug } from "../debug-file.ts";
import type { ElfFile, ElfSection } from "../elf.ts";
import type { ElfSymbol, Symbols } from "../elf-tables.ts";
import { byFamiliarity } from "../function-name.ts";
import { ifReadable } from "../input-file.ts";
import { FunctionTable, lastAtOrBelow, type FunctionFinder, type FunctionRange } from "./function-table.ts";
import { pltStubs } from "./plt-stubs.ts";
import { LoadedSegments } from "./segments.ts";

const MAX_ALIASES = 64;

/** Sorted, each once, without -1. */
function distinct(values: Float64Array): Float64Array {
  const sorted = values.toSorted();
  let count = 0;
  let previous = -1;
  for (const value of sorted.subarray(sorted.lastIndexOf(-1) + 1)) {
    if (value !== previous) sorted[count++] = previous = value;
  }
  return sorted.slice(0, count);
}

/**
 * Finds functions by their offset in a file, which is what a mapping gives. A profile touches few of a large
 * program's functions, so only their addresses are read up front.
 */
export class FileFunctions implements FunctionFinder {
  private readonly sections: ElfSection[];
  private readonly stubs: FunctionTable;
  private readonly tables: Symbols[];
  private readonly starts: Float64Array;
  /** The symbols at each start, as a chain: a symbol's number is its index times the table count, plus its table. */
  private readonly firstSymbol: Int32Array;
  private readonly nextSymbol: Int32Array;
  private readonly ranges: (FunctionRange | undefined)[];

  constructor(elf: ElfFile, root?: string) {
    const segments = new LoadedSegments(elf);
    this.sections = elf.sections.filter(({ addr }) => addr > 0n);
    this.stubs = new FunctionTable(pltStubs(elf).map((stub) => ({ ...stub, start: segments.offsetOf(stub.start) })));
    const { tables } = tablesWithDebug(elf, root);
    this.tables = tables;

    const offsets = new Float64Array(tables.length * Math.max(0, ...tables.map(({ count }) => count))).fill(-1);
    tables.forEach((table, number) =>
      table.forEachFunction((index, address) => (offsets[index * tables.length + number] = segments.offsetOf(address))),
    );
    this.starts = distinct(offsets);
    this.firstSymbol = new Int32Array(this.starts.length).fill(-1);
    this.nextSymbol = new Int32Array(offsets.length);
    offsets.forEach((offset, symbol) => {
      if (offset < 0) return;
      const place = lastAtOrBelow(this.starts, offset);
      this.nextSymbol[symbol] = this.firstSymbol[place] ?? -1;
      this.firstSymbol[place] = symbol;
    });
    this.ranges = new Array<undefined>(this.starts.length);
  }

  find(offset: number): FunctionRange | undefined {
    const place = lastAtOrBelow(this.starts, offset);
    const range = place < 0 ? undefined : (this.ranges[place] ??= this.rangeAt(place));
    return range && offset - range.start < range.size ? range : this.stubs.find(offset);
  }

  /** Every function, where `find` reads only those that are asked for. */
  all(): FunctionRange[] {
    const named = Array.from(this.starts, (_, place) => this.rangeAt(place)).filter(({ size }) => size > 0);
    return [...named, ...this.stubs.functions];
  }

  private rangeAt(place: number): FunctionRange {
    const start = this.starts[place] ?? 0;
    const { tables } = this;
    const aliases: ElfSymbol[] = [];
    let next = this.firstSymbol[place] ?? -1;
    while (next >= 0 && aliases.length < MAX_ALIASES) {
      const symbol = ifReadable(() => tables[next % tables.length]?.at(Math.floor(next / tables.length)));
      if (symbol?.name) aliases.push(symbol);
      next = this.nextSymbol[next] ?? -1;
    }
    const [best] = aliases.sort(byFamiliarity);
    if (!best) return { name: "", start, size: 0 };
    const size = Math.max(...aliases.map((alias) => alias.size)) || this.restOfSection(best.address);
    return { name: best.name, start, size };
  }

  /** Assembly often gives no size; such a function ends with its section at the latest. */
  private restOfSection(start: bigint): number {
    const section = this.sections.find(({ addr, size }) => start >= addr && start - addr < size);
    return section ? section.size - Number(start - section.addr) : 0;
  }
}
