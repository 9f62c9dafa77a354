import { expect } from "vitest";
import { call, startPuppet, string } from "../kernel/puppet.js";
import { cliTest, kernelTest, onDemand, until, workload } from "../support/index.js";
import { counts, program, ustTest } from "../ust/support.js";
import {
  aggregate,
  byArgument,
  caveatsOf,
  childrenOf,
  getpgid,
  look,
  startFamily,
  uniqueName,
  valuesOf,
} from "./support.js";

kernelTest("--pid says that it leaves out the children that exist; --tree and a list cover them", async (box) => {
  const { pid, go } = await startFamily(box, "workers", 3);
  const [first, second] = childrenOf(pid);
  const { stderr } = await box.ok(["counter", "create", "alone", ...getpgid, "--pid", pid]);
  expect(stderr).toContain(`--pid leaves out 3 children that were running already; --tree ${pid}`);
  const listed = await box.json([
    "counter",
    "create",
    "listed",
    ...getpgid,
    "--pid",
    `${second}\n${first}`,
    "--pid",
    first,
  ]);
  expect(listed.rules[0].scope).toEqual({ pid: [Number(first), Number(second)].sort((a, b) => a - b) });
  await box.ok(["counter", "create", "tree", ...getpgid, "--tree", pid]);
  await box.ok(["counter", "create", "both", ...getpgid, "--tree", pid, "--pid", first]);
  await go();
  const results = await Promise.all(["alone", "listed", "tree", "both"].map((name) => aggregate(box, name)));
  expect(results.map(({ total, exact }) => [total, exact])).toEqual([0, 200, 300, 100].map((total) => [total, true]));
  expect(results.slice(0, 3).map(caveatsOf)).toEqual([
    ["children_left_out", "target_gone"],
    ["target_gone"],
    ["target_gone"],
  ]);
});

kernelTest("hitctl itself is no child that --pid leaves out, and a look does not count it", async (box) => {
  const { stdout, stderr } = await box.sh(
    "hitctl stat --json --pid $$ --duration 50ms; hitctl stat --json --tree $$ --by comm --interval 10ms --duration 50ms | tail -1",
  );
  const [ofPid, ofTree] = stdout.trim().split("\n").map(JSON.parse);
  expect([ofPid.caveats, stderr.includes("leaves out")]).toEqual([[], false]);
  expect(["sh", "tail"]).toEqual(expect.arrayContaining(Object.keys(valuesOf(ofTree))));
});

kernelTest("--tree misses no child that is forked while it attaches", async (box) => {
  const { pid, go } = await startFamily(box, "churn", 3);
  const stat = await look(box, ["stat", ...getpgid, "--tree", pid]);
  const calls = await go();
  expect(calls).toBeGreaterThan(1000);
  expect(await stat.ended()).toMatchObject([{ total: calls, exact: true }]);
});

kernelTest("a descendant stays in its tree when an old thread of it calls exec", async (box) => {
  const { pid, tell } = await startPuppet(box, ["sh", "-c", '"$0"; :']);
  await box.ok(["counter", "create", "c", ...byArgument, "--tree", pid]);
  await tell(call(1, "getppid", 1), "old-thread exec");
  await tell(call(2, "getppid", 2));
  expect(valuesOf(await aggregate(box, "c"))).toEqual({ 1: 1, 2: 2 });
});

kernelTest("--comm goes by the process's name now, for all its threads", async (box) => {
  const name = `${uniqueName(box)}é`;
  const globs = { exact: name, star: `*${name.slice(2, 6)}*`, prefix: `${name.slice(0, -1)}*` };
  await box.ok(["counter", "create", "c", "--by", "arg0", "--coalesce-hits"]);
  for (const [id, glob] of Object.entries(globs)) {
    const { stderr } = await box.ok(["counter", "create", id, ...byArgument, "--comm", glob]);
    expect(stderr).toContain("one that starts later is covered");
    await box.ok(["counter", "attach", "c", "-e", "syscall:getppid", "--comm", glob]);
  }
  const { tell } = await startPuppet(box);
  await tell(call(9, "getppid", 9), `name ${string(name)}`, call(1, "getppid", 1));
  await tell(
    `old-thread name ${string("worker")}`,
    `old-thread ${call(2, "getppid", 2)}`,
    `fork ${call(3, "getppid", 3)}`,
  );
  await tell(`name ${string("other")}`, `old-thread name ${string(name)}`, `old-thread ${call(9, "getppid", 9)}`);
  for (const id of [...Object.keys(globs), "c"])
    expect(valuesOf(await aggregate(box, id)), id).toEqual({ 1: 1, 2: 2, 3: 3 });
});

cliTest("a target that is missing, mistyped or cannot hold is refused with what there is", async (box) => {
  const { pid } = await onDemand(box);
  const cases = [
    [[], 2, "USAGE", /--tree, --pid.*-a for the whole system/],
    [["-a", "--pid", pid], 2, "USAGE", /give one of them/],
    [["--pid", ""], 2, "USAGE", /pgrep/],
    [["--tree", "1,x"], 2, "USAGE", /write it like/],
    [["--tree", Array.from({ length: 1025 }, (_, i) => i + 1).join()], 2, "LIMIT_EXCEEDED", /--comm/],
    [["--comm", "systemd-timesyncd"], 2, "USAGE", /--comm 'systemd-timesyn'/],
    [["--unit", "nginx*"], 2, "USAGE", /slice/],
    [["--unit", "multi-user.target"], 1, "NO_SUCH_TARGET", /name a service/],
    [["--unit", uniqueName(box)], 1, "NO_SUCH_TARGET", /run/],
    [["--container", "web"], 1, "NO_SUCH_TARGET", /not its name/],
    [["--uid", "rot"], 1, "NO_SUCH_TARGET", /did you mean root\?/],
    [["--tree", 2 ** 31 - 1], 1, "NO_SUCH_PROCESS", /ps/],
    [["--tree", pid, "--pid", process.pid], 1, "NO_SUCH_TARGET", /all that are given must hold/],
  ];
  for (const [flags, status, code, hint] of cases) {
    expect(await box.error(["stat", ...flags]), flags.join(" ")).toMatchObject({
      status,
      code,
      hint: expect.stringMatching(hint),
    });
  }
});

cliTest(
  "perf counts a tree for an ordinary user, and refuses what it cannot keep to",
  { unprivileged: true },
  async (box) => {
    const shell = box.spawn("sh", ["-c", '"$0"; :', workload("profiled")]);
    const ask = (order) => (
      shell.stdin.write(`${order}\n`),
      (shell.output.stdout = ""),
      until(() => shell.output.stdout)
    );
    await ask("touch 10");
    const faults = ["stat", "-e", "page-faults"];
    const stats = await Promise.all(["--pid", "--tree"].map((flag) => look(box, [...faults, flag, shell.pid])));
    await ask("touch 50");
    const [[ofPid], [ofTree]] = await Promise.all(stats.map(({ end }) => end("SIGTERM")));
    expect([ofPid.total, ofTree.total, ofTree.backend]).toEqual([0, 50, "perf"]);
    expect(caveatsOf(ofPid)).toContain("children_left_out");
    expect(await box.error([...faults, "--comm", "sh"])).toMatchObject({ code: "UNSUPPORTED" });
  },
);

cliTest("on perf, a look at a tree goes on while a later descendant runs", { unprivileged: true }, async (box) => {
  const shell = box.spawn("sh", ["-c", 'exec 3<&0; read line; "$0" <&3 & sleep 0.5', workload("profiled")]);
  const stat = await look(box, ["stat", "-e", "page-faults", "--tree", shell.pid]);
  shell.stdin.write("\n");
  // Node closes the stdin of a child that has ended, so another process keeps the pipe open.
  const feeder = box.spawn("cat", [], { stdio: ["pipe", shell.stdin, "ignore"] });
  shell.stdin.destroy();
  await until(() => shell.exitCode !== null, "the root to end");
  feeder.stdin.end("nap 100 touch 3000\n");
  const [result] = await stat.ended();
  expect(result.total).toBeGreaterThan(3000);
});

ustTest("ust counts and traces a tree and a name, with no holder", async (box) => {
  const app = await box.converse(box.spawn("sh", ["-c", '"$0" -; :', program("myapp", "2.13")]));
  const stat = await look(box, ["stat", "-e", "ust:myapp:tick", "--tree", app.child.pid, "--comm", "mya*"]);
  await app.ask("tick 5");
  await box.fire("2.13", ["tick 100"]);
  const [result] = await stat.end();
  expect([counts(result), result.exact]).toEqual([{ "ust:myapp:tick": 5 }, true]);
  await app.end();

  const { stdout } = await box.ok([
    "trace",
    "-e",
    "ust:myapp:request_end",
    "--json",
    "--",
    program("myapp", "2.13"),
    "fire 3",
  ]);
  const lines = stdout.trim().split("\n").map(JSON.parse);
  expect(lines.at(-1)).toMatchObject({ hits: 3, delivered: 3, exact: true, workload: { exit_code: 0 } });
  expect(Object.keys(lines[0].captures).slice(0, 3)).toEqual(["pid", "comm", "event"]);
  expect(Object.keys(lines[0].captures).length).toBeGreaterThan(3);
  expect((await box.json(["holder", "status"])).running).toBe(false);
});
