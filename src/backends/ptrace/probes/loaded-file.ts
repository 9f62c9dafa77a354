/** A probed file at one place in an address space, with its stubs. Nothing here changes, so forks share it. */
import { alignUp } from "../../../abi/layout.ts";
import { endOf, jumpEdits, OutOfReach, Stub, type Moved } from "../../../abi/x86-patches.ts";
import { fillCode } from "../../../sys/child/code-memory.ts";
import type { Inject } from "../../../sys/child/errand.ts";
import type { MemoryMapping } from "../../../sys/proc.ts";
import { mapCode, PAGE, roomNear, SharedCounters } from "../patch/room.ts";
import type { FileProbes, Site } from "./file-probes.ts";
import { BREAKPOINT } from "./step-over.ts";

/** Enough for an increment, any five bytes' worth of instructions, and a jump back. */
const STUB_BYTES = 64;

const stubBytesOf = ({ sites }: FileProbes): number => alignUp(sites.length * STUB_BYTES, PAGE);

export class LoadedFile {
  constructor(
    readonly file: FileProbes,
    readonly bias: number,
    /** That of the mapping, which an overlay may give another than the file has. */
    readonly inode: string,
    /** Where its stubs are, if it has any. Its counters follow them. */
    readonly stubs?: number,
    private readonly hasCounters = false,
  ) {}

  /** Gives a load with stubs, or this one if the command cannot have them. */
  withStubs(tid: number, inject: Inject, mappings: readonly MemoryMapping[]): LoadedFile {
    const { file, bias, inode } = this;
    const size = stubBytesOf(file);
    const start = roomNear(
      mappings,
      alignUp(bias + (file.sites[0]?.address ?? 0), PAGE),
      size + (file.counters?.size ?? 0),
    );
    if (start === undefined || !mapCode(inject, start, size)) return this;
    const loaded = new LoadedFile(file, bias, inode, start, file.counters?.attach(tid, inject, start + size));
    const code = Buffer.alloc(file.sites.length * STUB_BYTES);
    try {
      for (const site of file.sites) code.set(loaded.stubOf(site).bytes, site.index * STUB_BYTES);
    } catch (error) {
      if (error instanceof OutOfReach) return this;
      throw error;
    }
    return fillCode(tid, start, code) ? loaded : this;
  }

  jumpsAt(site: Site): boolean {
    return this.hasCounters && site.isTallied;
  }

  /** What takes the place of the site's `original`. */
  patchOf(site: Site): Buffer {
    const [start, address, patch] = [site.start + this.bias, site.address + this.bias, Buffer.from(site.original)];
    const edits = this.jumpsAt(site)
      ? jumpEdits(address, this.stubStart(site) as number, start < address ? start : undefined)
      : [{ address, code: BREAKPOINT }];
    for (const edit of edits) patch.set(edit.code, edit.address - start);
    return patch;
  }

  stubStart({ index }: Site): number | undefined {
    return this.stubs === undefined ? undefined : this.stubs + index * STUB_BYTES;
  }

  stubOf(site: Site): Stub {
    const { file, bias, stubs = 0 } = this;
    const stub = new Stub(stubs + site.index * STUB_BYTES);
    const moved = this.jumpsAt(site) ? site.moved : site.moved.slice(0, 1);
    const next = endOf(moved.at(-1) as Moved) + bias;
    if (this.jumpsAt(site)) stub.increment(stubs + stubBytesOf(file) + SharedCounters.offsetOf(site.index));
    return stub.move(moved, bias).as(next).jump(next);
  }

  /** The site whose stub has that address. */
  siteOfStub(address: number): Site | undefined {
    return this.stubs === undefined ? undefined : this.file.sites[Math.floor((address - this.stubs) / STUB_BYTES)];
  }
}
