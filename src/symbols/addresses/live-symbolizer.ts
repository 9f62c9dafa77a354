import { toAddress } from "./function-table.ts";
import { runningKernelFunctions } from "./kernel-functions.ts";
import { readPerfMap } from "./perf-map.ts";
import { mappingRecord, type Mapping, type ProcessEvents } from "./process-events.ts";
import { Symbolizer } from "./symbolizer.ts";
import { vdsoFunctions } from "./vdso.ts";

/** How often a process's perf map is read again, while its code has no names. */
const JIT_REFRESH_MS = 5000;

/** Names the samples of running processes. Symbols load at an object's first sample, which may take a moment. */
export class LiveSymbolizer implements ProcessEvents {
  private readonly symbolizer: Symbolizer;
  private nextRefresh = 0;

  constructor(backend: "perf" | "tprof") {
    this.symbolizer = new Symbolizer({
      kernel: () => runningKernelFunctions(backend),
      jit: readPerfMap,
      vdso: vdsoFunctions,
    });
  }

  mapping(mapping: Mapping): void {
    this.symbolizer.map(mappingRecord(mapping));
  }

  fork(pid: number, parentPid: number): void {
    this.symbolizer.fork(pid, parentPid);
  }

  exec(pid: number): void {
    this.symbolizer.forget(pid);
  }

  /** Of the whole process; it only frees memory. */
  exit(pid: number): void {
    this.symbolizer.forget(pid);
  }

  name(pid: number, pc: bigint, inKernel: boolean): string | undefined {
    const frame = this.symbolizer.frameAt(pid, toAddress(pc), inKernel);
    if (frame.object === "[unknown]" && Date.now() >= this.nextRefresh) {
      this.nextRefresh = Date.now() + JIT_REFRESH_MS;
      this.symbolizer.forgetJitCode();
    }
    return frame.name;
  }
}
