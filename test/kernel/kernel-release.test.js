/** Distributions backport, so nothing may follow from the number that a kernel gives itself. */
import { release } from "node:os";
import { expect } from "vitest";
import { hostTest, workload } from "../support/index.js";

/** What shows the choices that hitctl makes for a kernel: the probes it takes, its caveats, and what `doctor` says. */
async function outcomesUnder(box, name) {
  // What hitctl learns of a kernel is cached in the state directory.
  const env = { LD_PRELOAD: workload("renamed-kernel"), KERNEL_RELEASE: name, HITCTL_STATE_DIR: box.path(name) };
  async function count(...flags) {
    const args = ["run", ...flags, "--", workload("tally"), "getppid=7", "fds=2"];
    const { backend, exact, caveats, total, rows } = await box.json(args, { env });
    return { backend, exact, caveats, total, rows: rows.map(({ key, value }) => [key, value]) };
  }
  const counts = [
    await count("-e", "syscall:getppid", "--by", "comm,exe,caller", "--filter", "time > 0"),
    await count("-e", "syscall:getppid", "--backend", "ptrace"),
    await count("-e", "tracepoint:syscalls:sys_enter_getppid", "--by", "__syscall_nr"),
  ];
  const { stdout } = await box.run(["doctor", "--json"], { env });
  expect(stdout).toContain(`eBPF on Linux ${name}`);
  return { counts, doctor: JSON.parse(stdout.replaceAll(name, "RELEASE")) };
}

hostTest("results and doctor's verdicts are the same whatever the kernel calls itself", async (box) => {
  const real = await outcomesUnder(box, release());
  expect(real.counts).toMatchObject(["bpf", "ptrace", "bpf"].map((backend) => ({ backend, exact: true, total: 7 })));
  for (const name of ["5.14.0-570.el9.x86_64", "2.6.9-old", "99.1.0-new"]) {
    expect(await outcomesUnder(box, name), name).toEqual(real);
  }
});

hostTest("a process's name is whole at every length", async (box) => {
  const names = Array.from({ length: 15 }, (_, index) => "a\x01\x7fdefg\x01ijklmno".slice(0, 15 - index));
  const words = names.flatMap((name) => [`comm=${name}`, "getppid=1"]);
  const { rows } = await box.json(["run", "-e", "syscall:getppid", "--by", "comm", "--", workload("tally"), ...words]);
  expect(rows.map(({ key }) => key.comm).sort()).toEqual(names.sort());
});
