/**
 * What the contract's cases need of each back end:
 *
 *   test           defines a test, whose body gets a sandbox
 *   program        test/workloads/hits.c, built for the back end
 *   probes         `a` and `b`, which the workload hits on request, and `never`, which it does not
 *   orders         the workload's orders that hit `a` and `b`
 *   stringKey      the flags of a counter whose key is a string from the hit
 *   hitsOnItsOwn   whether any program hits `a` or `b` as it starts and ends
 *   hasNotifiers   whether the registry gives the back end notifiers
 *   doubt          attaches a rule that gives the counter a caveat, and returns the caveat's code
 *   lose           takes the back end's objects away, as a crash would
 */
import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, copyFileSync, renameSync } from "node:fs";
import { afterAll, test } from "vitest";
import { checkout, isRoot, mountsUnder, NOBODY, Sandbox, skipBecause, workload } from "../../support/index.js";
import { program as ustProgram, ustTest } from "../../ust/support.js";

/** Defines tests that share one sandbox, and so one holder: starting it takes seconds in the guest. */
function sharingSandbox({ unprivileged = false } = {}) {
  let box;
  afterAll(() => box?.close());
  return (name, body) =>
    test(name, (context) => {
      if (!unprivileged && !isRoot) skipBecause(context, "needs root");
      return body((box ??= new Sandbox({ unprivileged })));
    });
}

async function killHolder(box) {
  process.kill((await box.json(["holder", "status"])).pid, "SIGKILL");
}

const systemCalls = {
  program: () => workload("hits"),
  probes: { a: "syscall:getppid", b: "syscall:getpgid", never: "syscall:fsync" },
  orders: { a: "getppid", b: "getpgid" },
  stringKey: ["-e", "syscall:chdir", "--by", "filename"],
};

export const ptrace = () => ({ ...systemCalls, backend: "ptrace", test: sharingSandbox({ unprivileged: true }) });

export const bpf = () => ({
  ...systemCalls,
  backend: "bpf",
  test: sharingSandbox(),
  hasNotifiers: true,
  async doubt(box, attach, target) {
    const [probed, rebuilt] = [box.path("probed"), box.path("rebuilt")];
    for (const path of [probed, rebuilt]) copyFileSync(workload("hits"), path);
    await attach("-e", `uprobe:${probed}:main`, ...target.scope);
    renameSync(rebuilt, probed);
    return "file_changed";
  },
  lose: (box) => execFileSync("umount", ["-l", ...mountsUnder(box.dir)]),
});

export const lttng = () => ({
  ...systemCalls,
  backend: "lttng",
  test: sharingSandbox(),
  hasNotifiers: true,
  async doubt(box, attach, target) {
    // The tracer never sees the exit of rt_sigreturn.
    await attach("-e", "syscall-exit:rt_sig*", ...target.scope);
    return "probes_left_out";
  },
  lose: killHolder,
});

export const perf = () => ({
  backend: "perf",
  test: sharingSandbox(),
  program: () => workload("hits"),
  probes: { a: "perf:minor-faults", b: "perf:major-faults", never: "perf:alignment-faults" },
  orders: { a: "minor", b: "major" },
  stringKey: ["-e", "perf:minor-faults", "--by", "comm"],
  hitsOnItsOwn: true,
  async doubt(box, attach) {
    const setuid = box.path("setuid");
    copyFileSync(workload("hits"), setuid);
    chownSync(setuid, NOBODY, NOBODY);
    chmodSync(setuid, 0o4755);
    const shell = box.spawn("sh", ["-c", 'read go; "$0"', setuid]);
    await attach("-e", "perf:alignment-faults", "--pid", shell.pid);
    shell.stdin.end("\n");
    await shell.done;
    return "not_followed";
  },
  lose: killHolder,
});

/** 2.13 counts through notifiers, and 2.16 through counter events. */
export const ust = (version) => ({
  backend: "ust",
  test: ustTest,
  program: () => ustProgram("../hits", version, ["-DWITH_UST", `-I${checkout}/test/workloads/ust`]),
  probes: { a: "ust:myapp:tick", b: "ust:myapp:request_end", never: "ust:myapp:never" },
  orders: { a: "tick", b: "request_end" },
  stringKey: ["-e", "ust:myapp:request_start", "--by", "path"],
  hasNotifiers: true,
  async doubt(box, attach) {
    // A rule cannot reach a child that was forked before it came.
    const child = await box.app(version, { args: ["daemon"] });
    await attach("-e", "ust:myapp:never", "--pid", child.pid);
    await child.end();
    return "not_followed";
  },
  lose: killHolder,
});
