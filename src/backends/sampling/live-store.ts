import type { LiveRow } from "../../counting/sampler.ts";
import { LiveSymbolizer } from "../../symbols/addresses/live-symbolizer.ts";
import type { ProfileDescription } from "./metadata-writer.ts";
import type { ProcessChange } from "./source.ts";
import { forward, sampleAt, type SampleStore } from "./store.ts";

/** Adds samples up by function as they come, for `top`. */
export class LiveStore implements SampleStore {
  readonly dropped = { samples: 0n, batches: 0n };
  private readonly symbolizer: LiveSymbolizer;
  private readonly recordSize: number;
  private readonly rows = new Map<string, LiveRow>();

  constructor({ backend, recordSize }: ProfileDescription) {
    this.symbolizer = new LiveSymbolizer(backend);
    this.recordSize = recordSize;
  }

  add(records: Buffer): void {
    for (let at = 0; at < records.length; at += this.recordSize) {
      const { pid, cpu, counter, kernel, pc } = sampleAt(records, at, this.recordSize);
      const symbol =
        this.symbolizer.name(pid, pc, kernel) ?? (kernel ? `0x${pc.toString(16).padStart(16, "0")}` : `<PID:${pid}>`);
      const key = `${cpu} ${counter} ${kernel} ${symbol}`;
      const row = this.rows.get(key);
      if (row) row.samples++;
      else this.rows.set(key, { symbol, kernel, cpu, counter, samples: 1 });
    }
  }

  note(change: ProcessChange): void {
    if (change.kind === "exit") this.symbolizer.exit(change.pid);
    else forward(change, this.symbolizer);
  }

  take(): LiveRow[] {
    const rows = [...this.rows.values()];
    this.rows.clear();
    return rows;
  }

  flush(): void {}
  commit(): void {}
  abandon(): void {}
  finish(): void {}
}
