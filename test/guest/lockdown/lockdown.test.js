/** Lockdown lasts until a reboot and can only be tightened, so these tests have a guest of their own, and an order. */
import { expect } from "vitest";
import { kernelTest } from "../../support/index.js";

const guestTest = (name, body) => kernelTest(name, { guest: true }, body);
const run = (...flags) => ["run", ...flags, "--", "true"];
const namesLockdown = { code: "PERMISSION_DENIED", message: expect.stringContaining("kernel lockdown forbids") };

/** securityfs is left unmounted, as it is in a container. */
async function lockDown(box, mode) {
  const script = `mkdir fs && mount -t securityfs none fs && echo ${mode} > fs/lockdown && umount fs`;
  expect(await box.sh(script)).toMatchObject({ status: 0 });
}

guestTest("under integrity, LTTng's unsigned modules are refused by that name, and doctor agrees", async (box) => {
  await lockDown(box, "integrity");
  expect(await box.error(run("--backend", "lttng"))).toMatchObject(namesLockdown);
  const [bpf, lttng] = (await box.json(["doctor"])).backends;
  expect(lttng).toMatchObject({ works: false, summary: namesLockdown.message });
  expect(bpf.features.filter(({ detail }) => detail.includes("lockdown"))).toEqual([]);
});

guestTest("under confidentiality, each error names lockdown, and doctor agrees", async (box) => {
  await lockDown(box, "confidentiality");
  const refused = [
    run("-e", "tracepoint:sched:sched_process_exit", "--by", "args.pid"),
    run("-e", "tracepoint:sched:*"),
    run("-e", "kprobe:vfs_read"),
    run("-e", "function:vfs_read", "--by", "kstr(arg0)"),
    run("-e", "syscall-exit:read", "--by", "path(fd)", "--backend", "bpf"),
    ["list", "tracepoint:*"],
  ];
  for (const args of refused) expect(await box.error(args), args.join(" ")).toMatchObject(namesLockdown);
  const [{ features }] = (await box.json(["doctor", "--backend", "bpf"])).backends;
  expect(features.filter(({ detail }) => detail.includes("lockdown"))).toMatchObject(
    ["tracepoints", "kprobes", "kernel memory"].map((name) => ({ name, works: false })),
  );
});

guestTest("under confidentiality, what the hints offer works", async (box) => {
  for (const probe of ["tracepoint:sched:sched_process_exit", "syscall:exit_group", "function:exit_mm_release"]) {
    expect(await box.json(run("-e", probe)), probe).toMatchObject({ backend: "bpf", total: 1, exact: true });
  }
  expect(await box.json(run("-e", "syscall-exit:munmap", "--by", "cmdline", "--stats", "duration"))).toMatchObject({
    backend: "bpf",
    exact: true,
    rows: [{ key: { cmdline: "true" } }],
  });
  expect(await box.json(run("-e", "syscall:exit_group", "--by", "vpid"))).toMatchObject({
    backend: "ptrace",
    total: 1,
  });
});
