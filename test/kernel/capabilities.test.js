import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { expect } from "vitest";
import { hitctlPath, kernelTest, NOBODY, workload } from "../support/index.js";
import { Subject } from "../conformance/subject.js";

const CAPABILITIES = "+bpf,+perfmon";
const needs = { programs: ["setpriv"] };

/** From here on the sandbox runs everything as nobody, with CAP_BPF and CAP_PERFMON alone. */
function withCapabilitiesOnly(box) {
  execFileSync("chown", [String(NOBODY), box.dir]);
  const flags = ["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"];
  flags.push("--inh-caps", CAPABILITIES, "--ambient-caps", CAPABILITIES);
  box.start = (args, options) => box.spawn("setpriv", [...flags, hitctlPath, ...args], options);
  return new Subject(box, "bpf");
}

kernelTest("with CAP_BPF and CAP_PERFMON alone, run counts calls and tracepoints on bpf", needs, async (box) => {
  withCapabilitiesOnly(box);
  const probes = ["-e", "syscall:getppid", "-e", "tracepoint:signal:signal_deliver"];
  const filter = ["--filter", 'comm == "known"'];
  const report = await box.json(["run", ...probes, ...filter, "--", workload("known"), "threads", "signals"]);
  expect(report).toMatchObject({ backend: "bpf", exact: true, total: 504 });
});

kernelTest("with those alone, a named counter needs a writable HITCTL_BPFFS", needs, async (box) => {
  const subject = withCapabilitiesOnly(box);
  const target = await subject.target();
  const rule = ["-e", "syscall:getppid", ...target.scope];
  const error = await box.error(["counter", "create", "calls", "--backend", "bpf", ...rule]);
  expect(error).toMatchObject({ code: "PERMISSION_DENIED", hint: expect.stringContaining("HITCTL_BPFFS") });

  box.env.HITCTL_BPFFS = box.path("bpffs");
  mkdirSync(box.env.HITCTL_BPFFS);
  execFileSync("mount", ["-t", "bpf", "bpf", box.env.HITCTL_BPFFS]);
  await subject.create("counter", "calls", rule);
  await target.perform("tree");
  expect((await subject.read("aggregate", "calls")).total).toBe(111);
});
