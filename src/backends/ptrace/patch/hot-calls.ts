/** Lets a command count its frequent system calls by itself. The seccomp filter catches all others, so none is lost. */
import { OutOfReach, SYSCALL } from "../../../abi/x86-patches.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import { CodeFindings } from "../../../symbols/code-findings.ts";
import { approachTo, type Approach } from "../../../symbols/code/call-sites.ts";
import { FileCode } from "../../../symbols/code/file-code.ts";
import { symbolsWithDebug } from "../../../symbols/debug-file.ts";
import { withElf, type ElfFile, type ElfSegment } from "../../../symbols/elf.ts";
import { isFunction } from "../../../symbols/function-matches.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import type { Inject } from "../../../sys/child/errand.ts";
import { readProc, statusField } from "../../../sys/proc.ts";
import type { Syscall } from "../call-table.ts";
import type { Call } from "../call.ts";
import type { Totals } from "../planner.ts";
import { isInterruption } from "../thread.ts";
import type { Patches, Tracee } from "../tracee.ts";
import { PatchedCalls, type SiteSources } from "./patched-calls.ts";
import { Gates } from "./gates.ts";
import { fileOf, loadOf, type MappedCode } from "./mapped-code.ts";
import { SharedCounters } from "./room.ts";

/** A patch costs about as much as so many stops. */
const HOT_HITS = 32;
const NUMBERS = 1024;

/** Symbols take long to read, and are needed only where no unwind record gives the bounds of a function. */
function findApproach(elf: ElfFile, site: number): Approach | null {
  const bare = new FileCode(elf, []);
  return approachTo(
    bare.rangeAt(site) ? bare : new FileCode(elf, symbolsWithDebug(elf).symbols.filter(isFunction)),
    site,
  );
}

export class HotCalls implements SiteSources {
  readonly patched = new Set<Syscall>();
  private readonly counters: SharedCounters | undefined;
  /** The command has inherited any filter that hitctl is under, as in a container. */
  private readonly mayBeDenied = statusField(readProc("self/status"), "Seccomp")[0] === "2";
  private readonly files = new Map<string, { segments: readonly ElfSegment[]; known: CodeFindings<Approach | null> }>();

  constructor(
    private readonly totals: Totals,
    private readonly context: BackendContext,
    uid: number | undefined,
  ) {
    this.counters = SharedCounters.create(NUMBERS, uid);
  }

  patchesOf(tracee: Tracee, isFiltered: () => boolean): Patches {
    return new ThreadCalls(this, tracee, isFiltered, { sites: new PatchedCalls(this), hits: new Map() });
  }

  approachTo(mapping: MappedCode, site: number): ReturnType<SiteSources["approachTo"]> {
    const { path, key } = fileOf(mapping) ?? {};
    if (path === undefined || key === undefined) return undefined;
    return ifReadable(() => {
      const { segments, known } =
        this.files.get(key) ??
        withElf(path, (elf) => ({
          segments: elf.segments,
          known: new CodeFindings<Approach | null>(this.context.ownDirectory, "calls", elf),
        }));
      this.files.set(key, { segments, known });
      const bias = loadOf(segments, mapping)?.bias;
      if (bias === undefined) return undefined;
      const [approach] = known.at([site - bias], () => [withElf(path, (elf) => findApproach(elf, site - bias))]);
      return approach ? { ...approach, bias, path } : undefined;
    });
  }

  mapGates(tid: number, inject: Inject): Gates | undefined {
    return this.counters && Gates.map(tid, inject, this.counters, this.mayBeDenied);
  }

  /** Once the command has ended. */
  collect(): void {
    for (const { number = 0, entry } of this.patched)
      for (const plan of entry) this.totals.add(plan, this.counters?.read(number) ?? 0n);
  }

  close(): void {
    this.counters?.close();
  }
}

/** Of one address space. */
interface Shared {
  sites: PatchedCalls;
  /** By `keyOf`, how often a call has stopped, or `TRIED`. */
  hits: Map<number, number>;
}

/** No number of further hits makes a call hot again. */
const TRIED = -Infinity;

/** The site and the number, in what a double holds. Two sites that share a key merely get hot sooner. */
const keyOf = ({ entry }: Call): number => (entry.returnAddress % 2 ** 40) * NUMBERS + entry.number;

class ThreadCalls implements Patches {
  private due: Call | undefined;

  constructor(
    private readonly run: HotCalls,
    private readonly tracee: Tracee,
    private readonly isFiltered: () => boolean,
    private shared: Shared,
  ) {}

  child(child: Tracee): Patches {
    const { run, tracee, isFiltered, shared } = this;
    const own = child.memory === tracee.memory ? shared : { sites: shared.sites.copy(), hits: new Map() };
    return new ThreadCalls(run, child, isFiltered, own);
  }

  executed(): void {
    this.shared = { sites: new PatchedCalls(this.run), hits: new Map() };
  }

  entered(call: Call): boolean {
    const { tid, memory } = this.tracee;
    const { sites, hits } = this.shared;
    if (memory.isSandboxed || memory.isClosed) sites.close(tid);
    if (!call.syscall.isTallied) return false;
    const key = keyOf(call);
    const count = (hits.get(key) ?? 0) + 1;
    hits.set(key, count);
    this.due = count >= HOT_HITS && this.isFiltered() ? call : undefined;
    return this.due !== undefined;
  }

  returned(call: Call | undefined): void {
    // The kernel has more to do for an interrupted call, so the thread can make no other first.
    if (!call || call !== this.due || isInterruption(call.ret ?? 0n) || this.tracee.memory.forking.size > 0) return;
    const { sites, hits } = this.shared;
    if ((hits.get(keyOf(call)) ?? 0) < HOT_HITS) return;
    hits.set(keyOf(call), TRIED);
    this.run.patched.add(call.syscall);
    try {
      sites.patch(this.tracee, call.entry.returnAddress - SYSCALL.length, call.entry.number);
    } catch (error) {
      if (!(error instanceof OutOfReach)) throw error;
    }
  }

  stopped(signal: number): number {
    this.shared.sites.leave(this.tracee.tid, signal);
    return signal;
  }

  dying(): void {
    this.shared.sites.leave(this.tracee.tid, 0);
  }
}
