/** The files that a release wrote or accepted mean the same to the present code. */
import { copyFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect } from "vitest";
import { checkout, cliTest, kernelTest, onDemand, workload } from "../support/index.js";
import { builds, cellsOf, parseExactly, releasePath, releases } from "./releases.js";

const BUDGET = `
version: 1
probes: syscall:getppid
by: [event, comm]
max_keys: 1k
max: { "syscall:getppid,*": 200 }
min: { "*,known": 100 }
tolerance: { "*": 5%+10 }
`;

const applyFile = (pid) => `
version: 1
counters:
  seeks: { probes: syscall:lseek, by: [comm, offset & 1], max_keys: 1k, pid: ${pid} }
  faults:
    rules:
      - { probes: perf:page-faults, key_template: "{event_name}", token: 7, pid: ${pid} }
notifiers:
  odd: { probes: syscall:lseek, filter: (offset & 1) == 1, capture: offset, pid: ${pid} }
`;

describe.each(releases)("the files of release %s", (commit) => {
  beforeAll(() => void releasePath(commit));

  kernelTest("a profile has the same analysis, and the profiler the same last status", async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    await release.json(`tprof start -g -e page-faults -e cpu-clock --pid ${pid} -o prof.out`);
    await order("faults", 25);
    await order("calls", 100_000);
    const { sample } = await release.json("tprof stop");

    const [status, all, faults] = await expectSameJson(
      "tprof stat",
      "tprof analyze prof.out",
      "tprof analyze -sCLP -e page-faults prof.out",
      "tprof counts",
    );
    expect([status.sample, all.samples]).toEqual([sample, sample]);
    expect(faults.rows).toMatchObject([{ samples: 25, object: workload("on-demand") }]);
    const folded = "tprof analyze --format folded prof.out";
    expect(await present.lines(folded)).toEqual(await release.lines(folded));
  });

  cliTest("a baseline and a budget give the same verdicts", async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    writeFileSync(box.path("budget.yaml"), BUDGET);
    symlinkSync(workload("known"), box.path("known"));
    const run = (flags, steps) => `run --budget budget.yaml ${flags} -- ./known ${steps}`;
    await release.json(run("--repeat 2 --save-baseline counts.json", "hundred"));

    // 111 calls are within the tolerance of 115. 500 are above it, and above the budget.
    const [passed] = await expectSameJson(run("--baseline counts.json", "tree"));
    expect(passed).toMatchObject({ total: 111, gate: { passed: true } });
    const [before, after] = await Promise.all(
      [release, present].map((build) => build.run(run("--baseline counts.json --json", "threads"))),
    );
    expect([before.status, after.status]).toEqual([123, 123]);
    expect(JSON.parse(after.stdout)).toMatchObject(parseExactly(before.stdout));
  });

  kernelTest("applying what the release applied changes nothing", async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    copyFileSync(join(checkout, "test/data/formats/apply-v1.yaml"), box.path("fixture.yaml"));
    writeFileSync(box.path("live.yaml"), applyFile(pid));
    const commands = ["apply fixture.yaml", "apply live.yaml"];
    for (const command of commands) expect(await release.json(command)).toMatchObject({ changed: true });
    await order("calls", 10);
    await order("faults", 25);

    expect(await expectSameJson(...commands)).toMatchObject([{ changed: false }, { changed: false }]);
    await order("calls", 10);
    expect(cellsOf(await present.json("counter aggregate seeks"))).toEqual({ "on-demand,0": 10, "on-demand,1": 10 });
    expect(cellsOf(await present.json("counter aggregate faults"))).toEqual({ "page-faults": 25 });
    expect((await present.json("notifier list odd")).notifiers).toMatchObject([{ queued: 10, lost: 0 }]);
  });

  kernelTest("commands that need no stored object answer as they did", async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    symlinkSync(workload("known"), box.path("known"));
    const run = (backend) => `run --backend ${backend} -e syscall:getppid --by event,comm -- ./known tree`;
    const [bpf, ptrace] = await expectSameJson(run("bpf"), run("ptrace"), "list syscall:lseek", "tprof info");
    expect([bpf.total, ptrace.total]).toEqual([111, 111]);
    for (const command of ["counter read absent", "counter create typo -e syscall:lseek --by ofset"]) {
      expect(await present.error(command), command).toMatchObject(await release.error(command));
    }
  });
});
