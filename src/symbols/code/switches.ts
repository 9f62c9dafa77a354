/** Tells a switch's jump from a tail call through a pointer, and finds the cases that lie outside its function. */
import type { CodeRange } from "./call-frames.ts";
import type { FileCode } from "./file-code.ts";
import { iced, type Instruction } from "./x86.ts";

/** A compiler loads a switch's entry at most this many instructions before it jumps. */
const SWITCH_REACH = 12;
const MAX_CASES = 4096;

/** Is shown a function's instructions in order. */
export class SwitchFinder {
  private load: { entry: number; base: number; sum: number | undefined; age: number } | undefined;
  /** By address, the size of an entry. A table of 4-byte distances is found by a `lea`, so most of those are no tables. */
  private readonly tables = new Map<number, number>();
  private hasSwitch = false;

  constructor(
    private readonly code: FileCode,
    private readonly range: CodeRange,
    private readonly isGo: boolean,
  ) {}

  /** Position-independent code loads a distance from the table, adds the table's address, and jumps to the sum. */
  see(instruction: Instruction, mnemonic: number): void {
    const { Mnemonic, OpKind } = iced();
    if (this.load && ++this.load.age > SWITCH_REACH) this.load = undefined;
    if (mnemonic === Mnemonic.Lea && instruction.isIpRelMemoryOperand) {
      this.tables.set(Number(instruction.ipRelMemoryAddress), 4);
    } else if (mnemonic === Mnemonic.Movsxd && instruction.memoryIndexScale === 4) {
      this.load = { entry: instruction.op0Register, base: instruction.memoryBase, sum: undefined, age: 0 };
    } else if (this.load && mnemonic === Mnemonic.Add && instruction.op1Kind === OpKind.Register) {
      const operands = [instruction.op0Register, instruction.op1Register];
      if (operands.includes(this.load.entry) && operands.includes(this.load.base)) this.load.sum = operands[0];
    }
  }

  /** Whether an indirect jump stays in its function, as that of a switch or a computed goto does. */
  staysWithin(jump: Instruction): boolean {
    const { OpKind, Register } = iced();
    const { code } = this;
    // One pointer in a fixed place, as in a PLT, always leads to another function.
    if (
      jump.op0Kind === OpKind.Memory &&
      jump.memoryIndex === Register.None &&
      (jump.isIpRelMemoryOperand || this.isInPlt())
    )
      return false;
    const hasTable = jump.memoryIndex !== Register.None && jump.memoryBase === Register.None;
    const table = Number(jump.memoryDisplacement);
    if (hasTable) this.tables.set(table, code.elf.layouts.address.size);
    const stays =
      // `notrack`, which compilers put on the jumps of switches alone.
      jump.segmentPrefix === Register.DS ||
      (jump.op0Kind === OpKind.Register && jump.op0Register === this.load?.sum) ||
      // Go's compiler makes no tail call through a pointer.
      (this.isGo && jump.memoryIndex !== Register.None) ||
      (hasTable && this.casesIn(table).some((target) => this.isInside(target))) ||
      code.frames.hasFrameAt(Number(jump.ip)) === true;
    this.hasSwitch ||= stays;
    return stays;
  }

  /** The cases that the compiler moved into a cold part. A few may be wrong, as a table's length is not known. */
  casesOutside(): number[] {
    const targets = this.hasSwitch ? [...this.tables.keys()].map((table) => this.casesIn(table)) : [];
    return targets
      .filter((cases) => cases.some((target) => this.isInside(target)))
      .flat()
      .filter((target) => !this.isInside(target));
  }

  private isInside(address: number): boolean {
    return address > this.range.start && address < this.range.end;
  }

  private isInPlt(): boolean {
    const start = BigInt(this.range.start);
    return this.code.elf.sections.some(
      ({ name, addr, size }) => /^\.i?plt/.test(name) && start >= addr && start < addr + BigInt(size),
    );
  }

  /** A cold part lies before its function, or else is a piece of its own that may well start with a frame. */
  private mayBeCold(target: number): boolean {
    const piece = this.code.rangeAt(target);
    if (!piece) return false;
    const isFragment = this.code.frames.hasFrameAt(piece.start) === true || target === piece.start;
    return isFragment || target < this.range.start;
  }

  /** Reads entries up to the next table, or the first that can be no case. */
  private casesIn(table: number): number[] {
    const size = this.tables.get(table) ?? 4;
    const isRelative = size < this.code.elf.layouts.address.size;
    const cases: number[] = [];
    for (let at = table; at < table + MAX_CASES * size && (at === table || !this.tables.has(at)); at += size) {
      const entry = this.code.data(at, size);
      if (entry.length < size) break;
      const target = isRelative ? table + entry.readInt32LE() : entry.readUIntLE(0, Math.min(size, 6));
      // The cases that cannot occur may lead to the function's end.
      if (target === this.range.end) continue;
      if (!this.isInside(target) && !this.mayBeCold(target)) break;
      cases.push(target);
    }
    return cases;
  }
}
