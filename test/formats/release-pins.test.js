/** A release pins objects of the bpf back end, and the present code takes them over while they count. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { beforeAll, describe, expect } from "vitest";
import { kernelTest, mountsUnder, onDemand, until, workload } from "../support/index.js";
import { builds, capturesOf, cellsOf, releasePath, releases } from "./releases.js";

const SYS_LSEEK = 8;
const LONG_PATH = "b".repeat(300);
const CUT_PATH = `${"b".repeat(255)}\\…`;

const ownCgroup = () => /^0::(.*)/m.exec(readFileSync("/proc/self/cgroup", "utf8"))[1];

/**
 * Between them these have every kind of map, column and scope. `cells`, `dropped` and `unreadable` are what one rule
 * counts in one round of `startWorkloads`.
 */
const countersOn = ({ caller, tree }) => ({
  paths: {
    shape: "--by filename,comm --max-keys 3",
    rule: `-e syscall:chdir --pid ${caller}`,
    cells: { "a,on-demand": 2, [`${CUT_PATH},on-demand`]: 1, "null,on-demand": 1 },
    dropped: 1,
  },
  filtered: {
    shape: "--by filename",
    rule: `-e syscall:chdir --filter filename=="a" --pid ${caller}`,
    cells: { a: 2 },
    unreadable: 1,
  },
  sums: {
    shape: "--by event,errno,ret,offset&1 --global-sum-step 16",
    rule: `-e syscall-exit:lseek --sum offset&3 --pid ${caller} --uid 0 --cgroup ${ownCgroup()}`,
    cells: { "syscall-exit:lseek,EBADF,-9,0": 20, "syscall-exit:lseek,EBADF,-9,1": 40 },
  },
  coalesced: {
    shape: "--coalesce-hits",
    rule: `-e syscall:lseek -e syscall:chdir --key-template {provider_name}/{event_name} --pid ${caller}`,
    cells: { "syscall/lseek": 40, "syscall/chdir": 5 },
  },
  grid: {
    shape: "--dimension 2,underflow=1 --dimension 3,overflow=2 --dimension 2 --bitness 32 --global-sum-step 6",
    rule: `-e syscall-exit:lseek --index ret,offset&3,offset&1 --pid ${caller}`,
    cells: { "1,0,0": 10, "1,1,1": 10, "1,2,0": 10, "1,2,1": 10 },
  },
  paused: {
    shape: "--by event",
    rule: `-e uprobe:./on-demand:syscall --filter arg0==${SYS_LSEEK} --pid ${caller}`,
    cells: { "uprobe:./on-demand:syscall": 40 },
  },
  tree: {
    shape: "--size 1",
    rule: `-e syscall:getppid --pid ${tree}`,
    cells: { 0: 111 },
  },
});

/** Each round makes the same calls, on the next CPU in turn. So does a process that is in no rule's scope. */
async function startWorkloads(box) {
  const [caller, stranger] = [await onDemand(box), await onDemand(box)];
  symlinkSync(workload("on-demand"), box.path("on-demand"));
  const tree = box.spawn(workload("known"), ["serve"]);
  const cpus = /Cpus_allowed_list:\s*(.*)/.exec(readFileSync("/proc/self/status", "utf8"))[1].match(/\d+/g);
  let rounds = 0;
  async function round() {
    execFileSync("taskset", ["-pc", cpus[rounds++ % cpus.length], `${caller.pid}`]);
    for (const { order } of [caller, stranger]) {
      await order("calls", 40);
      for (const path of ["a", "a", LONG_PATH, null, "no room"]) await order("chdir", path ? Buffer.from(path) : "-");
    }
    tree.stdin.write("tree\n");
    await once(tree.stdout, "data");
  }
  return { pids: { caller: caller.pid, tree: tree.pid }, round };
}

const range = (from, to) => Array.from({ length: to - from }, (_, i) => from + i);

describe.each(releases)("the pins of release %s", (commit) => {
  beforeAll(() => void releasePath(commit));

  kernelTest("the release still uses a record that has remembered a doubt", async (box) => {
    const { release, present } = builds(box, commit);
    const { pid } = await onDemand(box);
    for (const name of ["app", "rebuilt"]) copyFileSync(workload("hits"), box.path(name));
    await release.json(`counter create c -e uprobe:./app:main --pid ${pid}`);
    renameSync(box.path("rebuilt"), box.path("app"));
    const doubted = { total: 0, exact: false, caveats: [{ code: "file_changed" }] };
    expect(await present.json("counter aggregate c")).toMatchObject(doubted);
    expect(await release.json("counter aggregate c")).toMatchObject(doubted);
    rmSync(box.path("app"));
    await release.json("counter disable c");
    expect(await present.json("counter aggregate c")).toMatchObject(doubted);
  });

  kernelTest("counters of every shape read the same, count on, and take new rules", async (box) => {
    const { release, present, expectSameJson, expectSameMetrics } = builds(box, commit);
    const { pids, round } = await startWorkloads(box);
    const counters = countersOn(pids);
    const names = Object.keys(counters);
    const forEach = (action) => Promise.all(names.map((name) => action(name, counters[name])));
    /** Each counter holds `usual` times what one rule counts in a round, but for those named in `exceptions`. */
    const expectRounds = (flags, usual, exceptions) =>
      forEach(async (name, { cells, dropped = 0, unreadable = 0 }) => {
        const times = exceptions[name] ?? usual;
        const result = await present.json(["counter aggregate", name, ...flags].join(" "));
        const expected = Object.entries(cells).map(([cell, value]) => [cell, value * times]);
        expect(cellsOf(result), name).toEqual(Object.fromEntries(expected));
        const losses = { exact: dropped + unreadable === 0, dropped: dropped * times, unreadable: unreadable * times };
        expect(result, name).toMatchObject({ backend: "bpf", ...losses });
      });

    await forEach((name, { shape, rule }) => release.json(`counter create ${name} ${shape} ${rule} --token 1`));
    await round();
    // After a reset, a keyed counter counts into its second bank.
    await release.json("counter aggregate sums --reset");
    await release.json("counter disable paused");
    await round();
    await expectSameJson("counter list", "counter show --all", ...names.map((name) => `counter read ${name}`));
    await expectSameJson("counter aggregate paths --key ??*,on-demand", "counter aggregate grid --zeros", "export");
    await expectSameMetrics();

    await round();
    await expectRounds([], 3, { sums: 2, paused: 1 });

    // The release's programs and the present ones now count side by side, into the same cells.
    await forEach((name, { rule }) => present.json(`counter attach ${name} ${rule} --token 2`));
    await round();
    await expectRounds(["--reset"], 5, { sums: 4, paused: 1, coalesced: 4 });

    const attached = async () => (await present.json("doctor --backend bpf")).backends[0].bystanders;
    expect((await attached()).unshared_programs).toBeGreaterThan(5);
    await present.json("counter disable --all");
    expect(await attached()).toMatchObject({ dispatchers: 0, unshared_programs: 0, other_probes: 0 });
    await round();
    await present.json("counter enable --all");
    expect(await attached()).toMatchObject({ dispatchers: 2, unshared_programs: 0 });
    await round();
    await forEach((name) => present.json(`counter detach ${name} --token 1`));
    await round();
    await expectRounds([], 3, { coalesced: 2 });
    expect(await present.json("counter watch tree --count 1")).toMatchObject({ total: 333, exact: true });

    await present.json("counter destroy --all");
    expect(mountsUnder(box.dir)).toEqual([]);
  });

  kernelTest("a new rule's return coalesces with that of the release's rule", async (box) => {
    const { release, present } = builds(box, commit);
    copyFileSync(workload("probed"), box.path("app"));
    const shell = box.spawn("sh");
    const rule = `-e uretprobe:./app:db::get --pid ${shell.pid}`;
    await release.lines(`counter create c --coalesce-hits ${rule}`);
    await present.lines(`counter attach c ${rule}`);
    shell.stdin.write("./app; echo ran\n");
    await until(() => shell.output.stdout.includes("ran"));
    expect((await present.json("counter aggregate c")).total).toBe(30);

    // Both rules then leave the kernel's return probe, of which there would be a warning.
    await box.ok(["counter", "disable", "c"]);
    expect((await box.ok(["counter", "enable", "c"])).stderr).toBe("hitctl: enabled counter c\n");
    shell.stdin.end("./app\n");
    await shell.done;
    expect((await present.json("counter aggregate c")).total).toBe(60);
  });

  kernelTest("global values keep every digit, and the flags of those that wrapped", async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    await release.json("counter create narrow --size 2 --bitness 32");
    for (const value of [2 ** 31 - 1, 1]) await release.json(`counter add narrow --index 0 --value ${value}`);
    await release.json(`counter add narrow --index 1 --value ${-(2 ** 31)}`);
    await release.json("counter create wide --size 1");
    await release.json("counter add wide --index 0 --value 9007199254740993");
    await expectSameJson("counter read narrow", "counter read wide");

    await present.json("counter add narrow --index 1 --value -1");
    expect((await present.json("counter aggregate narrow")).rows).toMatchObject([
      { index: [0], value: -(2 ** 31), overflow: true, underflow: false },
      { index: [1], value: 2 ** 31 - 1, overflow: false, underflow: true },
    ]);
    await present.json("counter clear narrow");
    expect(await present.json("counter aggregate narrow")).toMatchObject({ exact: true, rows: [] });
    await present.json("counter add wide --index 0 --value 2");
    expect((await present.json("counter aggregate wide")).total).toEqual({ digits: "9007199254740995" });
  });

  kernelTest("a counter is found in the bpffs that HITCTL_BPFFS names", async (box) => {
    const { release, present } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    box.env.HITCTL_BPFFS = box.path("bpffs");
    execFileSync("mount", ["--mkdir", "-t", "bpf", "none", box.path("bpffs")]);
    await release.json(`counter create seeks -e syscall:lseek --pid ${pid}`);
    await order("calls", 7);
    expect(await present.json("counter aggregate seeks")).toMatchObject({ exact: true, total: 7 });
  });

  kernelTest("notifiers deliver what they had queued, and account for every hit", async (box) => {
    const { release, present, expectSameJson, expectSameMetrics } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    const token = "18446744073709551615";
    const seeks = `-e syscall-exit:lseek --capture offset,event,ret,errno,comm --buffer-size 4k --pid ${pid}`;
    await release.json(`notifier add seeks ${seeks} --token ${token} --error-counter-index 7`);
    await release.json(`notifier add paths -e syscall:chdir --capture filename --pid ${pid}`);
    await order("calls", 200);
    for (const path of [Buffer.from("a"), Buffer.from(LONG_PATH), "-"]) await order("chdir", path);
    await release.json("notifier disable paths");
    const { lost, queued } = await release.json("notifier watch seeks --count 10");
    expect([lost > 0, 10 + queued + lost]).toEqual([true, 200]);
    await expectSameJson("notifier list", "counter show errors", "counter read errors");
    await expectSameMetrics();

    // The release has printed those losses, so they are not printed again.
    const seek = (offset) => ({ offset, event: "syscall-exit:lseek", ret: -9, errno: "EBADF", comm: "on-demand" });
    const rest = await present.stream("notifier watch seeks --drain");
    expect(capturesOf(rest)).toEqual(range(10, 10 + queued).map(seek));
    expect([rest[0], rest.at(-1)]).toMatchObject([{ token }, { delivered: queued, lost: 0, queued: 0 }]);

    // The ring wraps, and fills once more.
    await order("calls", 200);
    await present.json("notifier disable seeks");
    await order("calls", 5);
    const again = await present.stream("notifier watch seeks --drain");
    expect(capturesOf(again)).toEqual(range(200, 400 - lost).map(seek));
    expect(again.at(-1)).toMatchObject({ lost, totals: [{ delivered: 400 - 2 * lost, queued: 0, lost: 2 * lost }] });

    // A new notifier counts its losses in the release's error counter.
    await present.json(`notifier add newer ${seeks} --error-counter-index 8`);
    await order("calls", 200);
    const [newer] = (await present.json("notifier list newer")).notifiers;
    expect(cellsOf(await present.json("counter aggregate errors"))).toEqual({ 7: 2 * lost, 8: 200 - newer.queued });

    await order("chdir", Buffer.from("while disabled"));
    await present.json("notifier enable paths");
    await order("chdir", Buffer.from("c"));
    const paths = capturesOf(await present.stream("notifier watch paths --drain"));
    expect(paths.map(({ filename }) => filename)).toEqual(["a", CUT_PATH, null, "c"]);

    await present.json("notifier remove --all");
    await present.json("counter destroy errors");
    expect(mountsUnder(box.dir)).toEqual([]);
  });
});
