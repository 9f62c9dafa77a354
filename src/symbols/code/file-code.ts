import { Machine, PF_X, SegmentType, SymbolBinding } from "../../abi/elf.ts";
import { FunctionTable } from "../addresses/function-table.ts";
import type { ElfFile } from "../elf.ts";
import type { ElfSymbol } from "../elf-tables.ts";
import { CallFrames, type CodeRange } from "./call-frames.ts";

/** One read serves the many small functions that lie together. */
const BLOCK_BYTES = 1 << 15;

/** A file's machine code, and the bounds of the functions in it. Each table is read when it is first needed. */
export class FileCode {
  readonly isX86: boolean;
  readonly hasLocalSymbols: boolean;
  private readonly segments: (CodeRange & { offset: number })[];
  private callFrames: CallFrames | undefined;
  private table: FunctionTable | undefined;
  private readonly blocks = new Map<number, Buffer>();

  constructor(
    readonly elf: ElfFile,
    readonly functions: readonly ElfSymbol[],
  ) {
    this.isX86 = elf.header.machine !== Machine.AARCH64;
    this.hasLocalSymbols = functions.some(({ binding }) => binding === SymbolBinding.LOCAL);
    this.segments = elf.segments
      .filter(({ type, flags }) => type === SegmentType.LOAD && flags & PF_X)
      .map(({ vaddr, filesz }) => ({
        start: Number(vaddr),
        end: Number(vaddr) + Number(filesz),
        offset: elf.fileOffset(vaddr) ?? 0,
      }));
  }

  get frames(): CallFrames {
    return (this.callFrames ??= new CallFrames(this.elf));
  }

  isExecutable(address: number): boolean {
    return Number.isSafeInteger(address) && this.offsetOf(address) !== undefined;
  }

  /** Where in the file the code at `address` is. */
  offsetOf(address: number): number | undefined {
    for (const { start, end, offset } of this.segments)
      if (address >= start && address < end) return offset + address - start;
    return undefined;
  }

  bytes({ start, end }: CodeRange): Buffer {
    return this.read(this.offsetOf(start), Math.max(0, end - start));
  }

  /** Like `bytes`, in any segment. */
  data(address: number, size: number): Buffer {
    return this.read(Number.isSafeInteger(address) ? this.elf.fileOffset(BigInt(address)) : undefined, size);
  }

  private read(offset: number | undefined, size: number): Buffer {
    if (offset === undefined) return Buffer.alloc(0);
    const within = offset % BLOCK_BYTES;
    if (within + size > BLOCK_BYTES) return this.elf.readUpTo(offset, size);
    const block = this.blocks.get(offset - within) ?? this.elf.readUpTo(offset - within, BLOCK_BYTES);
    this.blocks.set(offset - within, block);
    this.elf.spend(size);
    return block.subarray(within, within + size);
  }

  /** The function around `address`, by its symbol or else by its call frame. */
  rangeAt(address: number): CodeRange | undefined {
    if (!this.isExecutable(address)) return undefined;
    this.table ??= new FunctionTable(
      this.functions.flatMap(({ name, address, size }) => (size > 0 ? { name, start: Number(address), size } : [])),
    );
    const named = this.table.find(address);
    return named ? { start: named.start, end: named.start + named.size } : this.frames.rangeAt(address);
  }
}
