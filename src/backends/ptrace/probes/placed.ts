/** The probes that are in place in one address space. */
import { JUMP_BYTES, type Stub } from "../../../abi/x86-patches.ts";
import type { CodeRange } from "../../../symbols/code/call-frames.ts";
import { holds } from "../../../symbols/code/outline.ts";
import { editCode, readCode, replaceCode } from "../../../sys/child/code-memory.ts";
import type { Inject } from "../../../sys/child/errand.ts";
import { mappingsOf, type MemoryMapping } from "../../../sys/proc.ts";
import { isPatchable, loadOf, type MappedCode } from "../patch/mapped-code.ts";
import { PAGE } from "../patch/room.ts";
import type { FileProbes, Site } from "./file-probes.ts";
import { LoadedFile } from "./loaded-file.ts";
import { BREAKPOINT, servesFor, type StepRoom } from "./step-over.ts";

export interface Breakpoint {
  original: Buffer;
  /** With the thread's own address. */
  stepRoom: StepRoom;
  /** Where the thread goes on, if not by a step. */
  stub?: number;
  probe?: { site: Site; bias: number };
}

/** One in the caller of a probed function. */
export interface Planted extends Breakpoint {
  /** The return addresses of the calls that are over when a thread gets here. */
  watches: number[];
  inode: string;
}

export const biased = ({ address, bits }: StepRoom, bias: number): StepRoom => ({
  address: address === undefined ? undefined : address + bias,
  bits,
});

const spanOf = ({ file: { sites }, bias }: LoadedFile): CodeRange => ({
  start: bias + (sites[0]?.address ?? 0),
  end: bias + (sites.at(-1)?.address ?? 0) + 1,
});

/** Memory that has no file has the inode 0. */
const isIn = (mappings: readonly MemoryMapping[], address: number, inode: string): boolean =>
  mappings.some((one) => one.inode === inode && one.start <= address && address < one.end);

const addToSemaphore = (tid: number, address: number, amount: number): boolean =>
  editCode(tid, address, 2, (word) => word.writeUInt16LE(Math.max(0, word.readUInt16LE() + amount) & 0xffff));

export class PlacedProbes {
  planted = new Map<number, Planted>();
  private files: LoadedFile[] = [];
  /** Those whose code has been replaced. A file that is loaded at the same place again gets its old stubs. */
  private retired: LoadedFile[] = [];
  /** The semaphores that are not raised, since their file's data has yet to be mapped. Each has that file's inode. */
  private lowSemaphores = new Map<number, string>();

  copy(): PlacedProbes {
    return Object.assign(new PlacedProbes(), {
      planted: new Map(this.planted),
      files: [...this.files],
      retired: [...this.retired],
      lowSemaphores: new Map(this.lowSemaphores),
    });
  }

  /** Another file's code has been mapped there. */
  forget({ start, end }: CodeRange): void {
    const isReplaced = (loaded: LoadedFile): boolean => spanOf(loaded).start < end && spanOf(loaded).end > start;
    this.retired.push(...this.files.filter(isReplaced));
    this.files = this.files.filter((loaded) => !isReplaced(loaded));
    for (const address of this.planted.keys()) if (holds({ start, end }, address)) this.planted.delete(address);
  }

  /** Puts in the probes that a mapping lacks, before any thread can run it. Gives the reason if some stay out. */
  place(code: MappedCode, file: FileProbes, mappings: MemoryMapping[], inject: Inject | undefined): string | undefined {
    const [load, tid] = [loadOf(file.segments, code), code.pid];
    const sites = load ? file.sites.filter(({ address }) => holds(load, address)) : [];
    if (!load || sites.length === 0) return undefined;
    const { bias } = load;
    const isSame = (loaded: LoadedFile): boolean => loaded.file === file && loaded.bias === bias;
    const known = this.files.find(isSame);
    // The loader makes code writable while it relocates it.
    if (!isPatchable(code)) return known ? undefined : "hitctl puts none in a mapping that is writable or shared";

    const isIntact = ({ stubs = -1 }: LoadedFile): boolean => isIn(mappings, stubs, "0");
    let loaded = known ?? this.retired.filter(isSame).find(isIntact) ?? new LoadedFile(file, bias, code.inode);
    if (!known) {
      if (loaded.stubs === undefined && inject && file.hasStubs) loaded = loaded.withStubs(tid, inject, mappings);
      this.retired = this.retired.filter((one) => !isSame(one));
      this.forget(spanOf(loaded));
      this.files.push(loaded);
      for (const address of file.semaphores) this.lowSemaphores.set(address + bias, code.inode);
    }
    const canPass = ({ address }: Site): boolean => loaded.stubs !== undefined || servesFor(file.stepRoom, address);
    const missed = sites.filter(
      (site) => !canPass(site) || !replaceCode(tid, site.start + bias, site.original, loaded.patchOf(site)),
    );
    const [first] = missed;
    return first && `${first.hooks[0]?.site.shortName} could not be changed, as when another tool has a probe there`;
  }

  /** Those in memory that has just become the file's writable data. */
  raiseSemaphores(tid: number, range: CodeRange): void {
    for (const [address, inode] of this.lowSemaphores) {
      const isData = holds(range, address) && isIn(mappingsOf(tid, undefined, "rw.p"), address, inode);
      if (isData && addToSemaphore(tid, address, 1)) this.lowSemaphores.delete(address);
    }
  }

  breakpointAt(address: number): Breakpoint | undefined {
    for (const loaded of this.files) {
      const { file, bias } = loaded;
      const site = file.byAddress.get(address - bias);
      if (!site || loaded.jumpsAt(site)) continue;
      return {
        original: site.original.subarray(site.address - site.start),
        stepRoom: biased(file.stepRoom, bias),
        stub: loaded.stubStart(site),
        probe: { site, bias },
      };
    }
    return this.planted.get(address);
  }

  /** The stub that has that address. */
  stubAt(address: number): Stub | undefined {
    for (const loaded of this.files) {
      const site = loaded.siteOfStub(address);
      if (site) return loaded.stubOf(site);
    }
    return undefined;
  }

  /** For an address in padding that holds a jump: the entry that it stands for. */
  entryAfter(address: number): number | undefined {
    const loaded = this.files.find(({ file, bias }) => file.byHop.has(address - bias));
    return loaded && (loaded.file.byHop.get(address - loaded.bias) as Site).address + loaded.bias;
  }

  /** For an address that a jump has been written over: where the instruction that was there now is. */
  movedTo(address: number): { address: number; isFirst: boolean } | undefined {
    for (const loaded of this.files) {
      for (let back = 0; back < JUMP_BYTES; back++) {
        const site = loaded.file.byAddress.get(address - back - loaded.bias);
        const points = site && loaded.jumpsAt(site) ? [...loaded.stubOf(site).points] : [];
        const [moved] = points.find(([, { origin }]) => origin === address) ?? [];
        if (moved !== undefined) return { address: moved, isFirst: back === 0 };
      }
    }
    return undefined;
  }

  /** The paths of the files in which a probe is no longer in place. It looks at one in each page. */
  lostIn(tid: number): string[] {
    const mappings = this.files.length > 0 ? mappingsOf(tid, "utf8", "r-xp") : [];
    const pageOf = (site: Site | undefined): number => Math.floor((site?.address ?? -PAGE) / PAGE);
    return this.files.flatMap((loaded) => {
      const { file, bias, inode } = loaded;
      const isLost = (site: Site): boolean => {
        const code = isIn(mappings, site.start + bias, inode) && readCode(tid, site.start + bias, site.original.length);
        return code && code.equals(site.original) && !code.equals(loaded.patchOf(site));
      };
      const hasLost = file.sites.some((site, i) => pageOf(site) !== pageOf(file.sites[i - 1]) && isLost(site));
      return hasLost ? (mappings.find((one) => one.inode === inode)?.path ?? []) : [];
    });
  }

  /** Gives the code back. A jump can be taken out only while all threads are stopped. Returns how many there were. */
  remove(tid: number, { jumps }: { jumps: boolean }): number {
    const mappings = mappingsOf(tid, undefined, "..x.");
    // Some programs copy their code to memory with huge pages, which has no file.
    const isMapped = (address: number, inode: string): boolean =>
      [inode, "0"].some((one) => isIn(mappings, address, one));
    const restore = (address: number, inode: string, patch: Buffer, original: Buffer): number =>
      Number(isMapped(address, inode) && replaceCode(tid, address, patch, original));
    let removed = 0;
    for (const [address, { inode, original }] of this.planted) removed += restore(address, inode, BREAKPOINT, original);
    for (const loaded of this.files) {
      const { file, bias, inode } = loaded;
      for (const site of file.sites.filter((one) => jumps || !loaded.jumpsAt(one)))
        removed += restore(site.start + bias, inode, loaded.patchOf(site), site.original);
      if (!jumps || !isMapped(spanOf(loaded).start, inode)) continue;
      for (const address of file.semaphores)
        if (!this.lowSemaphores.has(address + bias)) addToSemaphore(tid, address + bias, -1);
    }
    return removed;
  }
}
