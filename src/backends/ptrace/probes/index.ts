/** Counts functions and markers: by a jump to a stub where their number is all that is wanted, else at a breakpoint. */
import type { SideEffects } from "../side-effects.ts";
import type { HitSink } from "../planner.ts";
import type { Patches, Tracee } from "../tracee.ts";
import type { ProbeSettings } from "./file-probes.ts";
import { ProbeLoader } from "./loader.ts";
import { ProbedThread } from "./probed-thread.ts";
import { signalCalls } from "./trap-signal.ts";

export class UserProbes {
  /** Besides those that map code. */
  readonly watchedCalls: readonly string[];
  private readonly loader: ProbeLoader;

  constructor(private readonly settings: ProbeSettings & { counter: HitSink; sideEffects: SideEffects }) {
    this.loader = new ProbeLoader(settings);
    // A library's semaphores are in its data, which is mapped after its code.
    const hasMarkers = settings.found.probes.some(({ kind }) => kind === "usdt");
    this.watchedCalls = [...signalCalls, ...(hasMarkers ? ["mmap", "mmap2"] : [])];
  }

  patchesOf(tracee: Tracee): Patches {
    return new ProbedThread(tracee, { ...this.settings, loader: this.loader });
  }

  /** Once the command has ended. */
  collect(): void {
    for (const file of this.loader.files) file.collect();
  }

  close(): void {
    for (const { counters } of this.loader.files) counters?.close();
  }
}
