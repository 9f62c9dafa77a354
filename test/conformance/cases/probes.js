import { chmodSync, copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { isGuest, workload } from "../../support/index.js";
import { counts } from "../subject.js";

/** A case for a kind of probe on kernel code, which only the guest's kernel is known to have. */
const onKernelFunction = (kind) => ({
  guest: true,
  async check(subject) {
    const probe = `${kind}:__${process.arch}_sys_getppid`;
    expect(counts(await subject.run(["-e", probe], ["threads"]))).toEqual({ [probe]: 500 });
  },
});

/** LTTng cannot probe a file on overlayfs, which the guest's root is. */
function probeableProgram() {
  if (!isGuest) return workload("known");
  const directory = mkdtempSync("/dev/shm/hitctl-");
  onTestFinished(() => rmSync(directory, { recursive: true }));
  chmodSync(directory, 0o755);
  copyFileSync(workload("known"), `${directory}/known`);
  return `${directory}/known`;
}

export const probeCases = {
  async "probe: tracepoint"(subject) {
    const flags = ["-e", "tracepoint:signal:signal_deliver", "--filter", "sig == 10"];
    expect(counts(await subject.run(flags, ["signals"]))).toEqual({ "tracepoint:signal:signal_deliver": 4 });
  },

  "probe: kprobe": onKernelFunction("kprobe"),
  "probe: kretprobe": onKernelFunction("kretprobe"),
  "probe: function": onKernelFunction("function"),

  async "probe: uprobe"(subject) {
    const program = probeableProgram();
    expect((await subject.run(["-e", `uprobe:${program}:doubled`], ["function"], { program })).total).toBe(25);
  },

  async "probe: uretprobe"(subject) {
    const program = probeableProgram();
    const flags = ["-e", `uretprobe:${program}:doubled`, "--sum", "ret"];
    expect((await subject.run(flags, ["function"], { program })).total).toBe(600);
  },
};
