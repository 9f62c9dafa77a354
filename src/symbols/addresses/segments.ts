import { SegmentType } from "../../abi/elf.ts";
import type { ElfFile } from "../elf.ts";

const MAX_SEGMENTS = 64;

/** Converts between the addresses in a file's tables and offsets in the file, which is what a mapping gives. */
export class LoadedSegments {
  private readonly segments: { address: number; offset: number; size: number }[];

  constructor(elf: ElfFile) {
    const loaded = elf.segments.filter(({ type }) => type === SegmentType.LOAD).slice(0, MAX_SEGMENTS);
    this.segments = loaded.map(({ vaddr, offset, filesz }) => ({ address: Number(vaddr), offset, size: filesz }));
  }

  /** -1 for an address that is not loaded from the file. */
  offsetOf(address: number): number {
    return this.convert(address, "address", "offset");
  }

  /** -1 for a part of the file that is not loaded. */
  addressOf(offset: number): number {
    return this.convert(offset, "offset", "address");
  }

  private convert(position: number, from: "address" | "offset", to: "address" | "offset"): number {
    for (const segment of this.segments) {
      const distance = position - segment[from];
      if (distance >= 0 && distance < segment.size) return segment[to] + distance;
    }
    return -1;
  }
}
