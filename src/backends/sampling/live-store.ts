import type { LiveRow } from "../../counting/sampler.ts";
import type { ProfileDescription } from "./metadata-writer.ts";
import type { ProcessChange } from "./source.ts";
import { sampleAt, type SampleStore } from "./store.ts";
import { Symbolizer } from "../../symbols/addresses/symbolizer.ts";
import { runningKernelFunctions } from "../../symbols/addresses/kernel-functions.ts";
import { readPerfMap } from "../../symbols/addresses/perf-map.ts";
import { identityOf, mappingRecord } from "../../symbols/addresses/mapped-file.ts";
import { toAddress, type FunctionFinder } from "../../symbols/addresses/function-table.ts";

/** How often a process's perf map is read again, while its code has no names. */
const JIT_REFRESH_MS = 5000;

/** Adds samples up by function as they come, for `top`. */
export class LiveStore implements SampleStore {
  readonly dropped = { samples: 0n, batches: 0n };
  private readonly symbolizer: Symbolizer;
  private nextRefresh = 0;
  private readonly rows = new Map<string, LiveRow>();

  constructor(private readonly description: ProfileDescription) {
    const kernel = (): FunctionFinder => runningKernelFunctions(description.backend);
    this.symbolizer = new Symbolizer({ kernel, jit: readPerfMap, saved: () => undefined, isSameBoot: true });
  }

  add(records: Buffer): void {
    const { recordSize } = this.description;
    for (let at = 0; at < records.length; at += recordSize) {
      const { pid, cpu, counter, kernel, pc } = sampleAt(records, at, recordSize);
      const symbol =
        this.nameOf(pid, pc, kernel) ?? (kernel ? `0x${pc.toString(16).padStart(16, "0")}` : `<PID:${pid}>`);
      const key = `${cpu} ${counter} ${kernel} ${symbol}`;
      const row = this.rows.get(key);
      if (row) row.samples++;
      else this.rows.set(key, { symbol, kernel, cpu, counter, samples: 1 });
    }
  }

  note(change: ProcessChange): void {
    if (change.kind === "map") this.symbolizer.map(mappingRecord(change, identityOf(change)));
    else if (change.kind === "fork") this.symbolizer.fork(change.pid, change.parent);
    else if (change.kind !== "name") this.symbolizer.forget(change.pid);
  }

  take(): LiveRow[] {
    const rows = [...this.rows.values()];
    this.rows.clear();
    return rows;
  }

  expect(): void {}
  flush(): void {}
  commit(): void {}
  abandon(): void {}
  finish(): void {}

  /** Symbols load at an object's first sample, which may take a moment. */
  private nameOf(pid: number, pc: bigint, inKernel: boolean): string | undefined {
    const frame = this.symbolizer.frameAt(pid, toAddress(pc), inKernel);
    if (frame.object === "[unknown]" && Date.now() >= this.nextRefresh) {
      this.nextRefresh = Date.now() + JIT_REFRESH_MS;
      this.symbolizer.forgetJitCode();
    }
    return frame.name;
  }
}
