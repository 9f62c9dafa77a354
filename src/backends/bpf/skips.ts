/** Hits that never reached a rule: how many, or that the kernel cannot say. */
import { kprobeLinkInfo, kprobeMultiLinkInfo, linkInfo, LinkType, PerfLinkType, programInfo } from "../../abi/bpf.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { plural } from "../../common/text.ts";
import type { BpfObject } from "../../sys/kernel/bpf.ts";
import { kernelAtLeast } from "./kernel.ts";
import type { Hook } from "./probes/hook.ts";

/** A program does not run inside itself, nor one on a perf event inside any other. */
export const programSkips = (program: BpfObject): bigint => program.info(programInfo).recursion_misses;

/** A kprobe does not fire inside another, nor a kretprobe when too many calls are under way. */
export function linkSkips(link: BpfObject): bigint {
  const { type } = link.info(linkInfo);
  if (type === LinkType.KPROBE_MULTI) return link.info(kprobeMultiLinkInfo).missed;
  if (type !== LinkType.PERF_EVENT) return 0n;
  const { perf_type, missed } = link.info(kprobeLinkInfo);
  return perf_type === PerfLinkType.KPROBE || perf_type === PerfLinkType.KRETPROBE ? missed : 0n;
}

export function unreportedSkips(hooks: readonly Hook[]): Caveat[] {
  const messages = hooks.flatMap((hook) => {
    if (hook.kind === "uprobe" && hook.returns) {
      return ["the kernel does not report the returns it skips beyond 64 nested uretprobes"];
    }
    const countsOnlyLately = hook.kind === "kprobe" || hook.kind === "tracepoint";
    return countsOnlyLately && !kernelAtLeast(6, 7) ? [`kernels before 6.7 do not report skipped ${hook.kind}s`] : [];
  });
  return messages.map((message) => ({ code: "skips_unknown", message }));
}

export function lossCaveats(skipped: bigint, untracked: bigint, deferred: bigint): Caveat[] {
  const caveats: Caveat[] = [];
  if (skipped > 0n) {
    const message = `the probe was skipped ${plural(skipped, "time")}, on hits that may or may not have been in scope`;
    caveats.push({ code: "skipped", message });
  }
  if (untracked > 0n) {
    const message = `the kernel had no memory to follow ${plural(untracked, "new process or thread", "new processes or threads")}`;
    caveats.push({ code: "not_followed", message });
  }
  if (deferred > 0n) {
    const message = `${plural(deferred, "hit")} cannot count before a system call returns, since its string was not in memory`;
    caveats.push({ code: "unreadable", message });
  }
  return caveats;
}
