/** What is known of each back end without loading it. */
import type { Backend, BackendContext, BackendName, BackendStores } from "../counting/backend.ts";
import type { ProbeKind } from "../query/probe.ts";
import type { CgroupFollowing } from "../targets/health.ts";

type OnTarget = "observe" | "trace";
type OnCommand = "run" | "trace-command";
export type Ability = OnTarget | OnCommand | "counters" | "notifiers" | "list" | "calibrate" | "sample" | "record";

export interface BackendEntry {
  kinds: readonly ProbeKind[];
  abilities: readonly Ability[];
  /** It can pair a hit with its start, for `duration` and `--since`. */
  pairs?: true;
  /** Its named objects die with their descriptors, so they live in the holder. */
  held: boolean;
  /** Its named objects are pinned in a BPF file system, which HITCTL_BPFFS may name. */
  pinsObjects?: true;
  /** The name of its default error counter, where that is not `errors-NAME`. */
  errorCounter?: string;
  /** Which of its scopes cover a cgroup that is made anew. */
  followsCgroups?: CgroupFollowing;
  /** Its events are those of the command's own programs, so `list` cannot tell them before a run. */
  learnsEventsLate?: true;
  /** It needs no privilege but slows the command down, so `auto` says when it falls back on it. */
  isLastResort?: true;
  /** The command waits while a stack is read, so even a short-lived program's are whole. `--explain` prefers that. */
  waitsForStacks?: true;
  /** Each hit of its user probes traps into the kernel, so `run` says when that has slowed the command down. */
  usesKernelUprobes?: true;
  /** Its probes may be given with those of any other back end, beside which it then counts. */
  joinsOthers?: true;
  /** It makes a command wait for hitctl, whatever the probes. */
  stopsCommand?: true;
  /** When it touches a command's memory, other than for user probes. It patches calls only under `--wait-tree`. */
  touchesMemory?: "always" | "to patch calls";
  /** `tprof top` samples only the kernel unless asked for more, as NetBSD's own does. */
  samplesKernelFirst?: true;
  /** The most digits of a pid in its profiles, where that is more than NetBSD's six. */
  pidDigits?: number;
  load(): Promise<{ createBackend(context: BackendContext): Backend }>;
  /** Its named objects, where they are not in the holder. They load apart, since `run` needs none of their code. */
  loadStores?(): Promise<{ createStores(context: BackendContext): BackendStores }>;
}

const syscalls = ["syscall", "syscall-exit"] as const;
const kernelKinds = [...syscalls, "tracepoint", "kprobe", "kretprobe", "function", "uprobe"] as const;
const everything = ["run", "observe", "trace", "trace-command", "counters", "notifiers", "list"] as const;
/** NetBSD has no perf events, so `auto` goes straight to its own driver. */
const perfSampling = process.platform === "netbsd" ? [] : (["sample"] as const);

export const registry: Record<BackendName, BackendEntry> = {
  bpf: {
    kinds: [...kernelKinds, "uretprobe", "usdt"],
    abilities: [...everything, "calibrate"],
    held: false,
    pairs: true,
    pinsObjects: true,
    usesKernelUprobes: true,
    errorCounter: "errors",
    followsCgroups: "names",
    load: () => import("./bpf/index.ts"),
    loadStores: () => import("./bpf/stores.ts"),
  },
  lttng: {
    kinds: kernelKinds,
    abilities: [...everything, "calibrate", "record"],
    usesKernelUprobes: true,
    stopsCommand: true,
    touchesMemory: "always",
    held: true,
    load: () => import("./lttng/kernel/index.ts"),
  },
  ust: {
    kinds: ["ust"],
    abilities: everything,
    held: true,
    followsCgroups: "paths",
    learnsEventsLate: true,
    stopsCommand: true,
    touchesMemory: "always",
    load: () => import("./lttng/ust/index.ts"),
  },
  perf: {
    kinds: ["perf"],
    abilities: ["run", "observe", "counters", "list", ...perfSampling],
    held: true,
    joinsOthers: true,
    pidDigits: 7,
    load: () => import("./perf/index.ts"),
  },
  tprof: {
    kinds: [],
    abilities: ["sample"],
    held: true,
    samplesKernelFirst: true,
    load: () => import("./tprof/index.ts"),
  },
  ptrace: {
    kinds: [...syscalls, "uprobe", "uretprobe", "usdt"],
    abilities: ["run", "trace-command", "list"],
    held: false,
    pairs: true,
    isLastResort: true,
    waitsForStacks: true,
    stopsCommand: true,
    touchesMemory: "to patch calls",
    load: () => import("./ptrace/index.ts"),
  },
};
