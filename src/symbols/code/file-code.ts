import { Machine, PF_X } from "../../abi/elf.ts";
import { FunctionTable } from "../addresses/function-table.ts";
import type { ElfFile } from "../elf.ts";
import type { ElfSymbol } from "../elf-tables.ts";
import { CallFrames, type CodeRange } from "./call-frames.ts";

/** A file's machine code, and the bounds of the functions in it. Each table is read when it is first needed. */
export class FileCode {
  readonly isX86: boolean;
  private callFrames: CallFrames | undefined;
  private table: FunctionTable | undefined;

  constructor(
    readonly elf: ElfFile,
    readonly functions: readonly ElfSymbol[],
  ) {
    this.isX86 = elf.header.machine !== Machine.AARCH64;
  }

  get frames(): CallFrames {
    return (this.callFrames ??= new CallFrames(this.elf));
  }

  isExecutable(address: number): boolean {
    return Number.isSafeInteger(address) && ((this.elf.segmentAt(BigInt(address))?.flags ?? 0) & PF_X) !== 0;
  }

  bytes({ start, end }: CodeRange): Buffer {
    return this.elf.bytesAt(BigInt(start), Math.max(0, end - start)) ?? Buffer.alloc(0);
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
