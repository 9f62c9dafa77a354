/** Caveats for hits that have not reached a rule, and for kernels that cannot count those. */
import type { Caveat } from "../../../counting/caveats.ts";
import { plural } from "../../../common/text.ts";
import { kernelAtLeast } from "../kernel.ts";
import type { Hook } from "../probes/hook.ts";

export function unreportedSkips(hooks: readonly Hook[]): Caveat[] {
  const messages = hooks.flatMap((hook) => {
    if (hook.kind === "uprobe" && hook.returns && hook.sites.some(({ exit }) => !exit)) {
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
    caveats.push({ code: "calls_deferred", message });
  }
  return caveats;
}
