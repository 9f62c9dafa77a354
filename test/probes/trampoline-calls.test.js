/** The system calls that the kernel makes for another tool's user probes are not the workload's. */
import { copyFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, until, workload } from "../support/index.js";
import { valuesOf } from "../kernel/puppet.js";

kernelTest("a workload has the same system calls under kernel user probes", async (box, context) => {
  const program = box.path("probed");
  copyFileSync(workload("trampolined"), program);
  const count = async (backend, ...probes) => {
    const flags = probes.flatMap((probe) => ["-e", probe]);
    const result = await box.json(["run", "--backend", backend, ...flags, "--", program]);
    expect(result.exact).toBe(true);
    return valuesOf(result);
  };
  const countAll = async () => ({
    bpf: await count("bpf", "syscall:*", "syscall-exit:*"),
    ptrace: await count("ptrace", "syscall:*", "syscall-exit:*"),
    alone: await count("bpf", "syscall-exit:rt_sigreturn", "syscall-exit:unknown", "syscall:u*probe"),
  });
  const before = await countAll();
  const own = { "syscall-exit:rt_sigreturn": 5, "syscall-exit:unknown": 5 };
  const all = { ...own, "syscall:rt_tgsigqueueinfo": 5, "syscall-exit:perf_event_open": 5, "syscall-exit:execve": 5 };
  expect(before).toMatchObject({ bpf: all, ptrace: all, alone: own });

  const tool = box.spawn(program, ["probe"]);
  await until(() => tool.output.stdout.includes("ready"));
  expect(await countAll()).toEqual(before);
  // Without such calls this kernel cannot show the fault.
  const flags = ["-e", "tracepoint:raw_syscalls:sys_enter", "--filter", "id == 335"];
  const { total } = await box.json(["run", ...flags, "--", program]);
  if (total === 5) context.skip("return probes make no system call on this kernel");
  expect(total).toBe(15);
});
