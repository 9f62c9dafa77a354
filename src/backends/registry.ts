/** What is known of each back end without loading it. */
import type { Backend, BackendContext, BackendName } from "../counting/backend.ts";
import type { ProbeKind } from "../query/probe.ts";

export type Ability = "run" | "counters" | "notifiers" | "list";

export interface BackendEntry {
  kinds: readonly ProbeKind[];
  abilities: readonly Ability[];
  /** Its named objects die with their descriptors, so they live in the holder. */
  held: boolean;
  load(): Promise<{ createBackend(context: BackendContext): Backend }>;
}

const syscalls = ["syscall", "syscall-exit"] as const;
const kernelKinds = [...syscalls, "tracepoint", "kprobe", "kretprobe", "function", "uprobe"] as const;
const everything = ["run", "counters", "notifiers", "list"] as const;

export const registry: Record<BackendName, BackendEntry> = {
  bpf: {
    kinds: [...kernelKinds, "uretprobe", "usdt"],
    abilities: everything,
    held: false,
    load: () => import("./bpf/index.ts"),
  },
  lttng: { kinds: kernelKinds, abilities: everything, held: true, load: () => import("./lttng/kernel/index.ts") },
  ust: { kinds: ["ust"], abilities: everything, held: true, load: () => import("./lttng/ust/index.ts") },
  perf: { kinds: ["perf"], abilities: ["run", "counters", "list"], held: true, load: () => import("./perf/index.ts") },
  tprof: { kinds: [], abilities: [], held: true, load: () => import("./tprof/index.ts") },
  ptrace: { kinds: syscalls, abilities: ["run", "list"], held: false, load: () => import("./ptrace/index.ts") },
};
