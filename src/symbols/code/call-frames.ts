/** What `.eh_frame` says of x86 code: where each function lies, with or without a symbol, and where it has a frame. */
import { lastAtOrBelow } from "../addresses/function-table.ts";
import { EhFrame, type FrameEntry } from "../dwarf/eh-frame.ts";
import type { ElfFile } from "../elf.ts";

export interface CodeRange {
  start: number;
  end: number;
}

/** From `address` on, whether anything but the return address is on the function's stack. */
interface FrameUse {
  address: number;
  hasFrame: boolean;
}

export class CallFrames {
  private readonly table: EhFrame;
  private readonly uses = new Map<number, FrameUse[]>();

  constructor(private readonly elf: ElfFile) {
    this.table = new EhFrame(elf);
  }

  rangeAt(address: number): CodeRange | undefined {
    return this.entryAt(address);
  }

  /** Undefined where the table says nothing. */
  hasFrameAt(address: number): boolean | undefined {
    return this.usesAround(address).findLast((use) => use.address <= address)?.hasFrame;
  }

  /** Whether the function around `address` has a frame at any point. */
  makesFrame(address: number): boolean {
    return this.usesAround(address).some(({ hasFrame }) => hasFrame);
  }

  private entryAt(address: number): FrameEntry | undefined {
    const index = lastAtOrBelow(this.table.starts, address);
    const entry = index < 0 ? undefined : this.table.entry(index);
    return entry && address < entry.end ? entry : undefined;
  }

  private usesAround(address: number): FrameUse[] {
    const entry = this.entryAt(address);
    if (entry && !this.uses.has(entry.start)) this.uses.set(entry.start, this.usesIn(entry));
    return (entry && this.uses.get(entry.start)) ?? [];
  }

  /** Where there is no frame, the frame's address is the stack pointer plus one word. */
  private usesIn(entry: FrameEntry): FrameUse[] {
    const [stackPointer, word] = this.elf.bits === 64 ? [7, 8] : [4, 4];
    const uses: FrameUse[] = [];
    const isUnderstood = this.table.run(entry, [], (address, { register, offset, expression }) =>
      uses.push({ address, hasFrame: expression !== undefined || register !== stackPointer || offset !== word }),
    );
    return isUnderstood ? uses : [];
  }
}
