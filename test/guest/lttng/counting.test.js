import { execFileSync } from "node:child_process";
import { copyFileSync, renameSync } from "node:fs";
import { expect } from "vitest";
import { jsonLines, kernelTest, onDemand, workload } from "../../support/index.js";
import { counts, dd, inGuest, lttng, probeable, version, usuallyOn } from "./support.js";

usuallyOn("2.16", kernelTest)("a counter and a notifier outlive the commands that made them", inGuest, async (box) => {
  await box.ok(["counter", "create", "w", ...lttng, "-e", "syscall:write", "--filter", 'comm == "dd"']);
  await box.ok(["counter", "create", "lost", ...lttng, "--size", 64, "--bitness", 32]);
  const losses = ["--error-counter", "lost", "--error-counter-index", 7];
  const rule = ["-e", "syscall:write", "--filter", 'comm == "dd"', "--capture", "fd", ...losses];
  await box.ok(["notifier", "add", "n", ...lttng, ...rule]);
  await box.sh(`taskset -c 0 ${dd(1000)}; taskset -c 1 ${dd(2000)}`);
  expect((await box.json(["counter", "read", "w"])).rows).toMatchObject([
    { cpu: 0, value: 1000 },
    { cpu: 1, value: 2000 },
  ]);

  // The tracer would zero an index for a second notifier.
  await box.ok(["notifier", "add", "other", ...lttng, ...rule]);
  await box.ok(["counter", "clear", "w"]);
  await box.sh(dd(5));
  expect(await box.json(["counter", "aggregate", "w"])).toMatchObject({ backend: "lttng", exact: true, total: 5 });

  const drain = async (name) => jsonLines((await box.ok(["notifier", "watch", name, "--drain", "--json"])).stdout);
  const records = await drain("n");
  const { delivered, lost } = records.at(-1);
  expect(records.filter(({ captures }) => captures?.fd === 1)).toHaveLength(delivered);
  expect(lost).toBeGreaterThan(0);
  expect(delivered + lost).toBe(3005);
  expect((await drain("other")).at(-1)).toMatchObject({ delivered: 5, lost: 0 });
  expect((await box.json(["counter", "aggregate", "lost", "--index", 7])).total).toBe(lost);
});

usuallyOn("2.16", kernelTest)(
  "400,000 hits on two CPUs are delivered or lost, and resets lose none",
  inGuest,
  async (box) => {
    const targets = [await onDemand(box), await onDemand(box)];
    targets.forEach(({ pid }, cpu) => execFileSync("taskset", ["-pc", `${cpu}`, `${pid}`]));
    const rule = ["-e", "syscall:lseek", "--filter", 'comm == "on-demand"'];
    await box.ok(["counter", "create", "seeks", ...lttng, ...rule]);
    await box.ok(["notifier", "add", "seeks", ...lttng, ...rule, "--capture", "offset"]);

    const watcher = box.start(["notifier", "watch", "seeks", "--json", "--count", 3000]);
    const flood = async (calls) => Promise.all(targets.map(({ order }) => order("calls", calls)));
    const reset = async () => (await box.json(["counter", "aggregate", "seeks", "--reset"])).total;
    // The hits come in rounds for as long as the reset and the watcher take, so that they overlap.
    let busy = true;
    let made = 0;
    const overlapping = Promise.all([reset(), watcher.done]).finally(() => (busy = false));
    for (; busy && made < 200_000; made += 500) await flood(500);
    await flood(200_000 - made);
    watcher.kill("SIGINT");
    const [first] = await overlapping;
    expect(first + (await reset())).toBe(400_000);

    const watched = jsonLines(watcher.output.stdout).filter(({ type }) => type === "hit").length;
    const [{ delivered, queued, lost }] = (await box.json(["notifier", "list"])).notifiers;
    expect(delivered).toBe(watched);
    expect(delivered + queued + lost).toBe(400_000);
    expect((await box.json(["counter", "aggregate", "errors-lttng"])).total).toBe(lost);
  },
);

usuallyOn("2.13", kernelTest)("the real interpreter gives filters their meaning", inGuest, async (box) => {
  const target = await onDemand(box);
  // The calls are lseek(-1, 0..99, 0).
  const filter = [
    "fd == -1 && fd > 0x7fffffff && offset < fd && offset < 0xffffffffffffffff",
    "(log2(offset) == 4 || offset & 3 == 3 && !(offset >= 8)) && (offset > 2) == 1",
    'comm == "on-*d" && comm != "on-\\*" && pid == tid && cpu < 2',
  ].join(" && ");
  await box.ok(["counter", "create", "c", ...lttng, ...target.rule, "--filter", filter]);
  const failed = ["-e", "syscall-exit:lseek", "--filter", "errno == EBADF && ret < 0"];
  await box.ok(["counter", "attach", "c", ...failed, ...target.scope]);
  await target.order("calls", 100);
  expect(counts(await box.json(["counter", "aggregate", "c"]))).toEqual({
    "syscall:lseek": 18,
    "syscall-exit:lseek": 100,
  });
});

kernelTest("events and fields go by the kernel's names", inGuest, async (box) => {
  // At the exit of capget, which it has no name for, 2.13 crashes on a filter that loads an argument.
  const events = ["syscall:fstat", "syscall:statx", "syscall-exit:capget", "tracepoint:kmem:kmalloc"];
  const probes = [...events, "syscall:getresuid"].flatMap((probe) => ["-e", probe]);
  const calls =
    'my $b = "\\0" x 256; syscall(5, -7, $b) for 1..3; syscall(332, -1, 0, 0, 0, 0) for 1..4; syscall(125, 0, 0)';
  const report = await box.json(["run", ...lttng, ...probes, "--", "perl", "-e", calls]);
  expect(counts(report)).toEqual({
    "syscall:fstat": 3,
    "syscall:statx": 4,
    "syscall-exit:capget": 1,
    "tracepoint:kmem:kmalloc": expect.any(Number),
  });
  expect(report.exact).toBe(true);
  const message = expect.stringContaining("getresuid32 for getresuid");
  expect(report.caveats).toContainEqual({ code: "names_shared", message });

  const target = await onDemand(box);
  const rule = [
    "-e",
    "tracepoint:sched:sched_switch",
    "--filter",
    `prev_pid == ${target.pid} && prev_prio == 120 && prev_state == 1`,
  ];
  await box.ok(["notifier", "add", "n", ...lttng, ...rule, "--capture", "prev_comm,prev_prio,arg1,event"]);
  await target.order("calls", 1);
  const [first] = jsonLines((await box.ok(["notifier", "watch", "n", "--json", "--count", 1])).stdout);
  const event = "tracepoint:sched:sched_switch";
  expect(first.captures).toEqual({ prev_comm: "on-demand", prev_prio: 120, arg1: target.pid, event });
});

kernelTest("a filter on a field that the tracer narrows says so", inGuest, async (box) => {
  const doubts = async (probe, filter) => {
    const { caveats } = await box.json(["run", ...lttng, "-e", probe, "--filter", filter, "--", "true"]);
    return caveats.filter(({ code }) => code === "values_narrowed").map(({ message }) => message);
  };
  expect(await doubts("syscall:mmap", "len > 0 && fd == 3")).toEqual([
    "in LTTng, fd of syscall:mmap has only its low 32 bits",
  ]);
  expect(await doubts("syscall:lseek", "offset < 0")).toEqual([
    "in LTTng, offset of syscall:lseek is never negative in a 32-bit program",
  ]);
  expect(await doubts("syscall:lseek", "fd == 3")).toEqual([]);
});

usuallyOn("2.13", kernelTest)(
  "a notifier takes many calls, and those that the tracer has no name for",
  inGuest,
  async (box) => {
    // Neither release knows capget, whose number 125 is also what this quotactl has in its own field `id`.
    const probes = ["capget", "getp*", "sched_*", "time*", "sem*", "msg*", "shm*"].flatMap((name) => [
      "-e",
      `syscall:${name}`,
    ]);
    await box.ok([
      "notifier",
      "add",
      "n",
      ...lttng,
      ...probes,
      "--filter",
      'comm == "caller"',
      "--capture",
      "event,comm",
    ]);
    await box.sh(`perl -e '$0 = "caller"; syscall(125, 0, 0); syscall(179, 0, 0, 125, 0); syscall(110); syscall(24)'`);
    const records = jsonLines((await box.ok(["notifier", "watch", "n", "--drain", "--json"])).stdout);
    const events = records.flatMap(({ captures }) => captures?.event ?? []);
    expect(events.sort()).toEqual(["syscall:capget", "syscall:getppid", "syscall:sched_yield"]);
  },
);

kernelTest("probes on code count and notify", inGuest, async (box) => {
  const program = probeable("known");
  const kinds = version === "2.13" ? ["kprobe", "function"] : ["kprobe", "function", "kretprobe"];
  const expected = Object.fromEntries(kinds.map((kind) => [`${kind}:__x64_sys_rt_sigsuspend`, 4]));
  expected[`uprobe:${program}:doubled`] = 25;
  const probes = Object.keys(expected).flatMap((probe) => ["-e", probe]);
  await box.ok(["counter", "create", "c", ...lttng, ...probes]);
  await box.ok(["notifier", "add", "n", ...lttng, ...probes, "--capture", "event"]);
  execFileSync(program, ["signals", "function"]);
  expect(counts(await box.json(["counter", "aggregate", "c"]))).toEqual(expected);
  const sent = {};
  for (const { captures } of jsonLines((await box.ok(["notifier", "watch", "n", "--drain", "--json"])).stdout)) {
    if (captures) sent[captures.event] = (sent[captures.event] ?? 0) + 1;
  }
  expect(sent).toEqual(expected);

  copyFileSync(program, `${program}.new`);
  renameSync(`${program}.new`, program);
  await box.ok(["counter", "attach", "c", "-e", "tracepoint:sched:sched_wake*"]);
  const { exact, caveats } = await box.json(["counter", "aggregate", "c"]);
  expect([exact, ...caveats.map(({ code }) => code)]).toEqual([
    false,
    "skips_unknown",
    "files_unchecked",
    "file_changed",
    "probes_left_out",
  ]);
});

usuallyOn("2.16", kernelTest)(
  "coalesced rules keep their own filters, and a detach leaves the other",
  inGuest,
  async (box) => {
    const target = await onDemand(box);
    const rule = (token, filter) => [...target.rule, "--token", token, "--filter", filter];
    await box.ok(["counter", "create", "c", ...lttng, "--coalesce-hits", ...rule(1, "offset & 1")]);
    await box.ok(["counter", "attach", "c", ...rule(2, "offset & 2")]);
    await target.order("calls", 400);
    await box.ok(["counter", "detach", "c", "--token", 1]);
    await target.order("calls", 40);
    expect((await box.json(["counter", "aggregate", "c"])).total).toBe(300 + 20);
  },
);

usuallyOn("2.13", kernelTest)("keys, indexes and sums may depend on the event and the CPU", inGuest, async (box) => {
  const writes = ["-e", "syscall:write", "--filter", 'comm == "dd"'];
  const dimensions = ["2", "3,overflow=2", "2,underflow=1", "2"].flatMap((size) => ["--dimension", size]);
  const rule = [...writes, "--index", 'cpu,7,-1,event == "syscall:write"', "--sum", 3];
  await box.ok(["counter", "create", "c", ...lttng, ...dimensions, ...rule]);
  const script = `taskset -c 0 ${dd(10)}; taskset -c 1 ${dd(20)}`;
  const report = await box.json(["run", ...lttng, ...writes, "--by", "event,cpu", "--", "sh", "-c", script]);
  expect(counts(report)).toEqual({ "syscall:write,0": 10, "syscall:write,1": 20 });
  expect(counts(await box.json(["counter", "aggregate", "c"]))).toEqual({ "0,2,1,1": 30, "1,2,1,1": 60 });
});

kernelTest("calibrate times the tracer's own request", inGuest, async (box) => {
  const { backend, rows } = await box.json(["calibrate", ...lttng, "--hits", 500]);
  expect(backend).toBe("lttng");
  expect(rows.map(({ probe }) => probe.split(":")[0])).toEqual(["kprobe", "kretprobe"]);
  for (const row of rows) expect(row.added_ns).toBeCloseTo(row.probed_ns - row.baseline_ns, 0);
});

if (version === "2.16") {
  kernelTest(
    "the returns that a kretprobe skips are counted, and a glob leaves out fragments",
    inGuest,
    async (box) => {
      const probes = ["-e", "kretprobe:__x64_sys_pause", "-e", "kprobe:vfs_statfs*"];
      const report = await box.json(["run", ...lttng, ...probes, "--zeros", "--", workload("sleepers")]);
      // With up to five possible CPUs, the kernel follows ten calls at once.
      expect(counts(report)).toEqual({ "kretprobe:__x64_sys_pause": 10, "kprobe:vfs_statfs": 0 });
      expect(report.exact).toBe(false);
      expect(report.caveats).toContainEqual({ code: "skipped", message: expect.stringContaining("30 calls") });
    },
  );

  kernelTest("--uid counts one user's hits", inGuest, async (box) => {
    await box.ok(["counter", "create", "c", ...lttng, "-e", "syscall:getppid", "--uid", 4321]);
    execFileSync(probeable("known"), ["threads"]);
    await box.sh(`setpriv --reuid 4321 perl -e 'getppid for 1..7'`);
    expect((await box.json(["counter", "aggregate", "c"])).total).toBe(7);
  });

  kernelTest("lttng-tools counts the same hits", inGuest, async (box) => {
    await box.ok(["counter", "create", "w", ...lttng, "-e", "syscall:write", "--filter", 'comm == "dd"']);
    const { stdout, stderr } = await box.spawn("forky", ["sh", "-ec", LTTNG_TOOLS], { input: "" }).done;
    expect(stdout + stderr).toMatch(/writes\b\D*1,?234\b/);
    expect((await box.json(["counter", "aggregate", "w"])).total).toBe(1234);
  });
}

const LTTNG_TOOLS = `
  lttng-sessiond --daemonize --kmod-probes=sched
  trap 'kill $(cat /run/lttng/lttng-sessiond.pid)' EXIT
  lttng create check --no-output
  lttng add-map-channel --type=kernel hits
  lttng add-trigger --condition=event-rule-matches --type=syscall:entry --name=write --filter='$ctx.procname == "dd"' \
    --action=incr-map-value --session=check --channel=hits --type=kernel --key=writes
  lttng start
  ${dd(1234)}
  lttng show-maps
  lttng destroy`;
