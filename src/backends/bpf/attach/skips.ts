/** Caveats for hits that have not reached a rule, and for kernels that cannot count those. */
import { startsDroppedCaveats, type Caveat } from "../../../counting/caveats.ts";
import { plural } from "../../../common/text.ts";
import type { BpfObject } from "../../../sys/kernel/bpf.ts";
import { linkSkips, programSkips } from "../../../sys/kernel/bpf-links.ts";
import type { Kernel } from "../kernel.ts";
import type { ControlMap } from "../maps/control-map.ts";
import type { Hook } from "../probes/hook.ts";
import { peekAtMisses } from "./kprobe-misses.ts";

export function unreportedSkips(hooks: readonly Hook[], kernel: Kernel): Caveat[] {
  const messages = hooks.flatMap((hook) => {
    // Only the first release stored sites without `exit`, and its programs do not count such returns.
    if (hook.kind === "uprobe" && hook.returns && hook.sites.some(({ exit }) => !exit)) {
      return ["the kernel does not report the returns it skips beyond 64 nested uretprobes"];
    }
    if (kernel.reportsSkips || (hook.kind !== "kprobe" && hook.kind !== "tracepoint")) return [];
    return [`kernels before 6.7 do not report the ${hook.kind}s that they skip inside another BPF program`];
  });
  return messages.map((message) => ({ code: "skips_unknown", message }));
}

/** Every release has stored such a caveat with a kprobe whose link reports no misses. The link does not even tell its kind. */
const isOfOldKprobes = ({ code, message }: Caveat): boolean => code === "skips_unknown" && message.includes("kprobes");

/** Reads how many hits the kernel has skipped, and remembers if it could not read them all. */
export class KernelSkips {
  private readonly peeks: boolean;
  private hasFailed = false;

  /** `standing` are the caveats that the programs had when they were attached. */
  constructor(standing: readonly Caveat[]) {
    this.peeks = standing.some(isOfOldKprobes);
  }

  ofLink(link: BpfObject): bigint {
    if (!this.peeks) return linkSkips(link);
    const misses = peekAtMisses(link);
    this.hasFailed ||= misses === undefined;
    return misses ?? linkSkips(link);
  }

  of({ programs, links }: Record<"programs" | "links", readonly BpfObject[]>): bigint {
    return [...programs.map(programSkips), ...links.map((link) => this.ofLink(link))].reduce((sum, n) => sum + n, 0n);
  }

  caveats(): Caveat[] {
    const message =
      "it is not known how many calls a kprobe or kretprobe missed: " +
      "before Linux 6.7 that is read from kernel memory, which failed here";
    return this.hasFailed ? [{ code: "skips_unknown", message }] : [];
  }
}

export function lossCaveats(skipped: bigint, control: ControlMap, deferred: bigint): Caveat[] {
  const untracked = control.read("untracked");
  const caveats = startsDroppedCaveats(control.read("startsDropped"), control.read("unpaired"));
  if (skipped > 0n) {
    const message = `the probe was skipped ${plural(skipped, "time")}, on hits that may or may not have been in scope`;
    caveats.push({ code: "skipped", message });
  }
  if (untracked > 0n) {
    const message = `the kernel could not follow ${plural(untracked, "new process, thread or cgroup", "new processes, threads or cgroups")}`;
    caveats.push({ code: "not_followed", message });
  }
  if (deferred > 0n) {
    const message = `${plural(deferred, "hit")} cannot count before a system call returns, since its string was not in memory`;
    caveats.push({ code: "calls_deferred", message });
  }
  return caveats;
}
