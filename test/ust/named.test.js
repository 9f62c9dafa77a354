import { basename } from "node:path";
import { describe, expect } from "vitest";
import { jsonLines } from "../support/index.js";
import {
  caveatCodes,
  counts,
  descriptorCount,
  fired,
  forkLibrary,
  NOBODY,
  plugin,
  program,
  ustTest,
} from "./support.js";

const create = (box, name, ...flags) => box.ok(["counter", "create", name, ...flags]);
const attach = (box, name, ...flags) => box.ok(["counter", "attach", name, ...flags]);
const tick = ["-e", "ust:myapp:tick"];

async function exactCounts(box, name, ...flags) {
  const result = await box.aggregate(name, ...flags);
  expect(result).toMatchObject({ backend: "ust", exact: true });
  return counts(result);
}

describe.concurrent.each(["2.13", "2.16"])("named counters on %s", (build) => {
  ustTest("reach programs that run and that start later, and outlive them", { unprivileged: true }, async (box) => {
    const early = await box.app(build, { args: ["fire 1000"] });
    await create(box, "req", "-e", "ust:myapp:request_*", "--coalesce-hits");
    await early.ask("cpu 0", "fire 7");
    await Promise.all(Array.from({ length: 20 }, () => box.fire(build, ["cpu 1", "fire 100"])));
    await early.end();

    const { rows, exact } = await box.json(["counter", "read", "req", "--key", "*_end"]);
    expect([exact, Object.fromEntries(rows.map(({ cpu, value }) => [cpu, value]))]).toEqual([true, { 0: 7, 1: 2000 }]);
    const expected = { "ust:myapp:request_start": 2007, "ust:myapp:request_end": 2007 };
    expect(await exactCounts(box, "req", "--reset")).toEqual(expected);
    expect(await exactCounts(box, "req")).toEqual({});
  });

  ustTest("add 2 for two rules on one cell, and 1 with --coalesce-hits", async (box) => {
    const app = await box.app(build);
    for (const [name, ...flags] of [["plain"], ["joined", "--coalesce-hits"]]) {
      await create(box, name, "-e", "ust:myapp:request_*", "--token", "1", "--key-template", "{event_name}", ...flags);
      const second = ["-e", "ust:myapp:request_end", "--token", "18446744073709551615"];
      await attach(box, name, ...second, "--key-template", "request_end", "--filter", "id < 4");
    }
    await attach(box, "joined", "-e", "ust:myapp:*", "--key-template", "all of {provider_name}");
    await app.ask("fire 10");
    await box.fire(build, ["fire 10"]);
    expect(await exactCounts(box, "plain")).toEqual({ request_start: 20, request_end: 28 });
    expect(await exactCounts(box, "joined", "--reset")).toEqual({
      request_start: 20,
      request_end: 20,
      "all of myapp": 80,
    });

    await box.ok(["counter", "detach", "joined", "--token", "1"]);
    await app.ask("fire 10");
    expect(await exactCounts(box, "joined")).toEqual({ request_end: 4, "all of myapp": 40 });
  });

  ustTest("lose no hit to resets or to other rules that come and go", async (box) => {
    await create(box, "ticks", ...tick, "--coalesce-hits");
    const app = await box.app(build);
    await app.ask("flood");
    let total = 0;
    for (const token of ["100", "101"]) {
      await attach(box, "ticks", "-e", "ust:myapp:*", "--token", token);
      total += (await box.aggregate("ticks", "--reset")).total;
      await box.ok(["counter", "detach", "ticks", "--token", token]);
    }
    const flooded = await app.ask("calm");
    expect(total).toBeGreaterThan(0);
    expect(total + (await box.aggregate("ticks")).total).toBe(flooded);
  });

  ustTest("stop while disabled, and leave nothing in the program when destroyed", async (box) => {
    await create(box, "keeper", "-e", "ust:myapp:never");
    const app = await box.app(build);
    const before = descriptorCount(app.pid);
    await create(box, "all", "-e", "ust:myapp:*");
    await app.ask("fire 1");
    await box.ok(["counter", "disable", "all"]);
    await app.ask("fire 10");
    await box.ok(["counter", "enable", "all"]);
    await app.ask("fire 100");
    expect(await exactCounts(box, "all")).toEqual(fired(101));
    await app.ask("flood");
    await box.ok(["counter", "destroy", "all"]);
    await app.ask("calm");
    expect(descriptorCount(app.pid)).toBe(before);
  });

  ustTest("survive a library that is unloaded while several rules count it", async (box) => {
    await create(box, "late", "-e", "ust:plugin:*", "--key-template", "a");
    await attach(box, "late", "-e", "ust:plugin:*", "--key-template", "b", "--filter", "id == 0");
    const app = await box.app(build);
    await app.ask(`load ${plugin(build)} 10`, "unload", `load ${plugin(build, "other")} 1`, `load ${plugin(build)} 1`);
    expect(await exactCounts(box, "late")).toEqual({ a: 33, b: 6 });
    expect((await app.end()).status).toBe(0);
  });

  ustTest("say that a child forked before they came cannot be reached", async (box) => {
    const deaf = await box.app(build, { args: ["daemon"] });
    const hearing = await box.app(build, { args: ["daemon"], preload: forkLibrary(build) });
    const { stderr } = await create(box, "ticks", ...tick);
    expect(stderr).toContain(`(pid ${deaf.pid}) is not counted: it was forked without liblttng-ust-fork`);
    await hearing.ask("tick 5");
    const result = await box.aggregate("ticks", "--reset");
    expect([result.total, result.exact, caveatCodes(result)]).toEqual([5, false, ["not_followed"]]);
    await deaf.end();
    expect((await box.aggregate("ticks", "--reset")).exact).toBe(false);
    expect((await box.aggregate("ticks")).exact).toBe(true);
  });
});

describe.concurrent.each(["2.13", "2.16"])("notifiers on %s", (build) => {
  const add = (box, name, ...flags) => box.ok(["notifier", "add", name, ...flags]);
  const drain = async (box, name) => jsonLines((await box.ok(["notifier", "watch", name, "--drain", "--json"])).stdout);
  const captures = (lines) => lines.filter(({ type }) => type === "hit").map((line) => line.captures);
  const statusOf = async (box) => (await box.json(["notifier", "list"])).notifiers[0];

  ustTest("send the captures of the hits that pass, to a watcher that waits", { unprivileged: true }, async (box) => {
    const app = await box.app(build);
    const flags = ["-e", "ust:myapp:request_end", "--filter", "ms > 197", "--error-counter-index", "3", "--token", "9"];
    await add(box, "slow", ...flags, "--capture", "ms,size,delta,outcome,port,pid,comm,event,log2(ms)");
    const watcher = box.start(["notifier", "watch", "slow", "--count", "2", "--json"]);
    await app.ask("fire 200");
    const lines = jsonLines((await watcher.done).stdout);
    const common = { outcome: 0, port: 80, pid: app.pid, comm: "myapp", event: "ust:myapp:request_end", "log2(ms)": 7 };
    expect(captures(lines)).toMatchObject([
      { ms: 198, size: 7, delta: 0, ...common },
      { ms: 199, size: 2 ** 64, delta: -1, ...common },
    ]);
    expect(lines.map((line) => line.captures_text?.size)).toEqual([undefined, "18446744073709551614", undefined]);
    expect([lines[0].token, lines.at(-1)]).toMatchObject(["9", { type: "summary", delivered: 2, lost: 0 }]);
  });

  ustTest("account for every hit when the buffer is full", async (box) => {
    await add(box, "all", "-e", "ust:myapp:*", "--buffer-size", "4096", "--error-counter-index", "3");
    await Promise.all([1, 2, 3].map(() => box.fire(build, ["threads 2 1000"])));
    const errors = await exactCounts(box, "errors-ust");
    const { queued, lost } = await statusOf(box);
    expect([queued + lost, errors]).toEqual([24_000, { 3: lost }]);
    expect(queued).toBeGreaterThan(0);
    expect(captures(await drain(box, "all"))).toHaveLength(queued);
    await box.ok(["counter", "clear", "errors-ust"]);
    await box.ok(["notifier", "disable", "all"]);
    await box.fire(build, ["fire 5"]);
    expect(await statusOf(box)).toMatchObject({ delivered: queued, queued: 0, lost });
  });

  ustTest("capture strings, long ones and those of libraries that load later", async (box) => {
    await add(box, "paths", "-e", "ust:myapp:request_start", "--capture", "path,id");
    await add(box, "files", "-e", "ust:plugin:o*", "-e", "ust:plugin:*n", "--capture", "file,id");
    await box.fire(build, ["fire 1", "path 300", "path 5000", `load ${plugin(build)} 1`]);
    const { lost } = (await box.json(["notifier", "list"])).notifiers.find(({ name }) => name === "paths");
    const paths = captures(await drain(box, "paths"));
    expect(paths.slice(0, 2)).toEqual([
      { path: "/admin/login", id: 0 },
      { path: `${"x".repeat(255)}\\…`, id: -1 },
    ]);
    expect(paths.length + lost).toBe(3);
    expect(captures(await drain(box, "files"))).toEqual([{ file: "text", id: 0 }]);
  });

  ustTest("refuse a field that a running program lacks, and report one that a later program lacks", async (box) => {
    const app = await box.app(build);
    const end = ["-e", "ust:myapp:request_end"];
    const refused = (...flags) => box.error(["notifier", "add", "bad", ...end, ...flags]);
    expect(await refused("--filter", "msec > 1")).toMatchObject({ status: 2, code: "BAD_EXPRESSION" });
    expect(await refused("--capture", "verb")).toMatchObject({ code: "UNSUPPORTED" });
    await app.end();

    await create(box, "bad", ...end, "--filter", "msec > 1");
    await box.fire(build, ["fire 6"]);
    const result = await box.aggregate("bad");
    expect(result.exact).toBe(false);
    expect(result.caveats).toContainEqual({
      code: "unreadable",
      message: expect.stringMatching(/^6 hits.*no field 'msec'/),
    });
  });
});

describe.concurrent("named counters", () => {
  ustTest("serve every user from the system socket, each with memory of their own", { system: true }, async (box) => {
    const guest = await box.app("2.13", { uid: NOBODY });
    await create(box, "all", ...tick);
    await create(box, "theirs", ...tick, "--uid", NOBODY);
    const own = await box.app("2.16");
    await guest.ask("tick 1");
    await own.ask("tick 10");
    expect([(await box.aggregate("all")).total, (await box.aggregate("theirs")).total]).toEqual([11, 1]);

    const files = async ({ pid }) =>
      (await box.exec("awk", ["/memfd:hitctl/ { print $5 }", `/proc/${pid}/maps`], { uid: 0 })).stdout;
    const [first, second] = [await files(guest), await files(own)].map((text) => text.trim().split("\n"));
    expect(first.length).toBeGreaterThan(1);
    expect(first.filter((inode) => second.includes(inode))).toEqual([]);
  });

  ustTest("keep to the process of --pid and the children that it starts from then on", async (box) => {
    const [chosen, other] = [await box.app("2.13"), await box.app("2.13")];
    await create(box, "one", "-e", "ust:myapp:*", "--pid", chosen.pid);
    await chosen.ask("fire 1", "fork 10");
    await other.ask("fire 100");
    await box.fire("2.13", ["fire 1000"]);
    expect(await exactCounts(box, "one")).toEqual(fired(11));
  });

  ustTest("keep to a cgroup and those under it", async (box) => {
    const group = `/run/cgroup/${basename(box.dir)}`;
    await box.exec("sh", ["-c", `mkdir /run/cgroup && mount -t cgroup2 none /run/cgroup && mkdir -p ${group}/inner`]);
    try {
      await create(box, "inside", ...tick, "--cgroup", group);
      await box.fire("2.13", ["tick 100"]);
      await box.exec("sh", [
        "-c",
        `echo $$ >${group}/inner/cgroup.procs; exec "$0" "tick 3"`,
        program("myapp", "2.13"),
      ]);
      expect(await exactCounts(box, "inside")).toEqual({ "ust:myapp:tick": 3 });
    } finally {
      await box.exec("rmdir", [`${group}/inner`, group]);
    }
  });

  ustTest("refuse to coalesce rules that count in different ways", async (box) => {
    await create(box, "joined", ...tick, "--coalesce-hits");
    const error = await box.error(["counter", "attach", "joined", ...tick, "--ust-mode", "notifiers"]);
    expect(error).toMatchObject({ status: 2, message: expect.stringContaining("the same --ust-mode") });
  });

  ustTest("coalesce rules that agree on each cell, and refuse those that share one in part", async (box) => {
    const rule = (index, sum) => [...tick, "--index", index, "--sum", sum];
    await create(box, "joined", "--size", "9", "--coalesce-hits", ...rule("cpu & 1", 2));
    await attach(box, "joined", ...rule("cpu & 1", 2));
    await attach(box, "joined", ...rule("5", 100));
    for (const other of [rule("0", 2), rule("5", 1)]) {
      expect((await box.error(["counter", "attach", "joined", ...other])).code).toBe("UNSUPPORTED");
    }
    for (const build of ["2.13", "2.16"]) await box.fire(build, ["cpu 0", "tick 3", "cpu 1", "tick 4"]);
    expect(await exactCounts(box, "joined")).toEqual({ 0: 12, 1: 16, 5: 1400 });
  });

  ustTest("cannot place a hit by a name that they never learnt, and say so", async (box) => {
    const probes = ["-e", "ust:myapp:tick", "-e", "ust:plugin:*"];
    await create(box, "named", "--size", "2", ...probes, "--index", 'event == "*:tick"');
    await box.fire("2.13", ["tick 5", `load ${plugin("2.13")} 1`]);
    const result = await box.aggregate("named", "--reset");
    expect([counts(result), caveatCodes(result)]).toEqual([{ 1: 5 }, ["unreadable"]]);
    expect(result.caveats[0].message).toMatch(/^3 hits/);
    await box.fire("2.16", ["tick 5", `load ${plugin("2.16")} 1`]);
    expect(await exactCounts(box, "named")).toEqual({ 0: 3, 1: 5 });
  });

  ustTest("refuse a key or an index that needs more of a hit than its event and CPU", async (box) => {
    expect((await box.error(["counter", "create", "c", "--backend", "ust", "--by", "comm"])).code).toBe("UNSUPPORTED");
    expect((await box.error(["counter", "create", "c", "--size", "3", ...tick, "--index", "pid"])).code).toBe(
      "UNSUPPORTED",
    );
  });

  ustTest("name a late library in the next program, once one has shown it", async (box) => {
    await create(box, "late", "-e", "ust:plugin:*");
    const first = await box.app("2.13");
    await first.ask(`load ${plugin("2.13")} 1`);
    expect(await exactCounts(box, "late", "--reset")).toEqual({ null: 3 });
    await box.fire("2.13", [`load ${plugin("2.13")} 10`]);
    expect(await exactCounts(box, "late")).toEqual({ "ust:plugin:open": 10, "ust:plugin:close": 20 });
  });

  ustTest("count an old provider that loads after a new one", async (box) => {
    await create(box, "late", "-e", "ust:*");
    const app = await box.app("2.16");
    await app.ask(`load ${plugin("2.16", "other")} 1`);
    // Any change is answered after the notifiers have been replaced.
    await create(box, "later", "-e", "ust:myapp:never");
    await app.ask(`load ${plugin("2.13 headers on 2.16")} 10`, `load ${plugin("2.16", "other")} 1`);
    expect(await exactCounts(box, "late")).toEqual({ "ust:other:open": 2, "ust:other:close": 4, null: 30 });
  });

  ustTest("count a running program whose library has been deleted", { unprivileged: true }, async (box) => {
    await box.exec("cp", [plugin("2.16"), "gone.so"]);
    const app = await box.app("2.16", { args: ["load ./gone.so 1"] });
    await box.exec("rm", ["gone.so"]);
    await create(box, "all", "-e", "ust:plugin:*");
    await app.ask("load ./gone.so 2");
    expect(await exactCounts(box, "all")).toEqual({ "ust:plugin:open": 2, "ust:plugin:close": 4 });
  });
});

/** Each is checked against what myapp's source says of request_end's fields, for id from 0 to 599. */
const filters = {
  "ms > 100": (i) => i % 200 > 100,
  "size > 1000": (i) => i % 2 === 1,
  "size == -2 && delta < 0": (i) => i % 2 === 1 && i % 3 > 0,
  "outcome == 1 || !(id & 6)": (i) => i % 4 === 0 || !(i & 6),
  "port == 80 && id < 2": (i) => i < 2,
  'verb == "GET"': (i) => i % 5 > 0,
  'verb == "*ING" && log2(ms) == 5': (i) => i % 5 === 0 && i % 200 >= 32 && i % 200 < 64,
  'comm == "my*" && uid == 0 && cpu == 1 && pid == vtid && arg0 < 9': (i) => i < 9,
  'event != "*_end" || id == 3': (i) => i === 3,
};

ustTest("filters mean the same on both tracers", async (box) => {
  await create(box, "passed", "--backend", "ust");
  for (const filter of Object.keys(filters)) {
    await attach(box, "passed", "-e", "ust:myapp:request_end", "--filter", filter, "--key-template", filter);
  }
  const ids = Array.from({ length: 600 }, (_, i) => i);
  const expected = Object.entries(filters).map(([filter, passes]) => [filter, ids.filter(passes).length]);
  for (const build of ["2.13", "2.16"]) {
    await box.fire(build, ["cpu 1", "fire 600"]);
    expect(await exactCounts(box, "passed", "--reset")).toEqual(Object.fromEntries(expected));
  }
});
