import { copyFileSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { expect, test } from "vitest";
import { difference } from "../../src/features/stat/intervals.ts";
import { objectExists } from "../../src/sys/kernel/bpf.ts";
import { call, puppet, startPuppet, string } from "../kernel/puppet.js";
import { hitctlPath, kernelTest, mountsUnder, onDemand, until, workload } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { onTerminal } from "../terminal/support.js";
import { aggregate, caveatsOf, getpgid, look, startFamily, uniqueName, valuesOf } from "./support.js";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

kernelTest("under a flood the intervals add up to the total, for every key and for what was dropped", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const stat = await look(box, [
    "stat",
    "-e",
    "syscall:getppid",
    "--by",
    "arg0",
    "--max-keys",
    5,
    "--tree",
    pid,
    "--interval",
    "20ms",
  ]);
  await tell("flood", "flood");
  await until(() => stat.child.output.stdout.split("\n").length > 15, "some intervals");
  const calls = Number(await tell("calm"));
  const lines = await stat.end();
  expectValid("stat", ...lines);
  const total = lines.pop();
  expect([total.type, total.total + total.dropped, ...new Set(lines.map(({ type }) => type))]).toEqual([
    "total",
    calls,
    "interval",
  ]);
  for (const member of ["total", "dropped"]) expect(sum(lines.map((line) => line[member]))).toBe(total[member]);
  for (const [key, value] of Object.entries(valuesOf(total)))
    expect(sum(lines.map((line) => valuesOf(line)[key] ?? 0))).toBe(value);
  expect(sum(lines.map((line) => line.interval_seconds))).toBeCloseTo(total.elapsed_seconds, 3);
});

test("a sum that has come back to 0 is in its interval", () => {
  const reading = (...values) => ({
    rows: values.map((value) => ({ key: { fd: 1n }, value, overflow: false, underflow: false })),
    ...{ dropped: 0n, unreadable: 0n, caveats: [] },
  });
  expect(difference(reading(), reading(5n), false)).toEqual(reading(-5n));
  expect(difference(reading(5n), reading(5n), false)).toEqual(reading());
});

kernelTest("stat goes on while a descendant runs, and ends with the last", async (box) => {
  const { pid, child } = await startFamily(box, "daemon", 2);
  await box.ok(["counter", "create", "c", ...getpgid, "--tree", pid]);
  const stat = await look(box, ["stat", ...getpgid, "--tree", pid]);
  // Node closes a child's stdin when the child ends, and the workers would take that for their cue.
  const holder = box.spawn("sh", ["-c", "read line"], { stdio: ["pipe", child.stdin, "ignore"] });
  child.stdin.destroy();
  child.stdio[3].end("\n");
  await until(() => child.exitCode !== null, "the root to end");
  expect((await box.json(["counter", "list"])).counters).toMatchObject([{ target_gone: false }]);
  expect(stat.child.exitCode).toBe(null);
  holder.stdin.end("\n");
  const [result] = await stat.ended();
  expect([result.total, caveatsOf(result)]).toEqual([200, ["target_gone"]]);
});

kernelTest("stat takes each format, -o and the gates", async (box) => {
  const { scope } = await onDemand(box);
  const stat = (...flags) =>
    box.run(["stat", "-e", "syscall:lseek", "--zeros", ...scope, "--duration", "40ms", ...flags]);
  const [table, csv, markdown, prometheus, passed, failed] = await Promise.all([
    stat(),
    stat("--format", "csv", "--interval", "1s"),
    stat("--format", "markdown", "--interval", "1s", "-o", "out.md"),
    stat("--format", "prometheus"),
    stat("--max", "*=0", "--repeat", 2, "--save-baseline", "b.json", "--json"),
    stat("--min", "syscall:lseek=1", "--junit", "junit.xml"),
  ]);
  expect(table).toMatchObject({ status: 0, stdout: expect.stringMatching(/syscall:lseek +0\n/) });
  expect(table.stderr).toMatch(/total 0 in 1 row \(exact, bpf\) over 0\.\d\d s/);
  expect(csv.stdout).toMatch(/^time,event,value,exact\n20\S+Z,syscall:lseek,0,true\ntotal,syscall:lseek,0,true\n$/);
  expect([markdown.stdout, readFileSync(box.path("out.md"), "utf8")]).toEqual([
    "",
    expect.stringMatching(/\| syscall:lseek \| 0 \|\n\n.+\n\n\| event /),
  ]);
  expect(prometheus.stdout).toMatch(/^hitctl_run_all_hits\{backend="bpf"\} 0$.*^hitctl_run_elapsed_seconds/ms);
  expectValid("stat", JSON.parse(passed.stdout));
  expect(JSON.parse(passed.stdout)).toMatchObject({
    gate: { passed: true },
    repeat: { runs: 2 },
    save_baseline: { saved: true },
  });
  expect([failed.status, readFileSync(box.path("junit.xml"), "utf8")]).toEqual([
    123,
    expect.stringContaining('failures="1"'),
  ]);
  expect((await box.run(["stat", ...scope, "--duration", "10ms", "--baseline", "b.json"])).stderr).toContain(
    "gate passed",
  );
});

kernelTest("a user probe on a running process counts, and reports another copy of its file", async (box) => {
  const shell = box.spawn("sh", [
    "-c",
    `cp ${workload("profiled")} profiled; mkdir other; cp profiled other; ./profiled; other/profiled touch 1`,
  ]);
  shell.stdin.write("touch 1\n");
  await until(() => shell.output.stdout);
  const stat = await look(box, ["stat", "-e", "uprobe:profiled:touch_pages", "--tree", shell.pid]);
  shell.stdin.end("touch 1 touch 1 touch 1\n");
  const [result] = await stat.ended();
  expect([result.total, caveatsOf(result)]).toEqual([3, ["other_copy", "target_gone"]]);
});

kernelTest("a process that joins a target by a new name brings its copy of the probed file", async (box) => {
  const name = uniqueName(box);
  copyFileSync(puppet(), box.path(basename(puppet())));
  const { tell } = await startPuppet(box);
  const probe = ["-e", `uprobe:./${basename(puppet())}:main`, "--comm", name];
  await box.ok(["counter", "create", "c", ...probe]);
  const stat = await look(box, ["stat", ...probe]);
  await tell(`name ${string(name)}`);
  for (const result of [...(await stat.end()), await aggregate(box, "c")]) {
    expect([result.exact, caveatsOf(result).sort()]).toEqual([false, ["files_unchecked", "other_copy"]]);
  }
});

kernelTest("SIGHUP ends stat with its result, unless it runs under nohup", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const args = ["stat", "-e", "syscall:getppid", "--pid", pid];
  const immune = box.spawn("nohup", [hitctlPath, ...args, "--json"]);
  await until(() => immune.output.stderr.includes("counting"), "stat to begin");
  immune.kill("SIGHUP");
  expect(await (await look(box, args)).end("SIGHUP")).toMatchObject([{ total: 0 }]);
  await tell(call(3, "getppid"));
  immune.kill("SIGTERM");
  expect(JSON.parse((await immune.done).stdout).total).toBe(3);
});

kernelTest("after kill -9 no link, pin, record or holder is left", async (box) => {
  const { scope } = await onDemand(box);
  for (const command of [["stat"], ["trace"], ["top", "-e", "syscall:read"], ["stat", "-e", "page-faults"]]) {
    const { child } = await look(box, [...command, ...scope]);
    const infos = readdirSync(`/proc/${child.pid}/fdinfo`).map((fd) =>
      readFileSync(`/proc/${child.pid}/fdinfo/${fd}`, "utf8"),
    );
    const links = infos.flatMap((info) => /^link_id:\s*(\d+)/m.exec(info)?.[1] ?? []).map(Number);
    expect(links.length > 0).toBe(!command.includes("page-faults"));
    child.kill("SIGKILL");
    await until(() => !links.some((id) => objectExists("LINK", id)), "the links to go");
  }
  expect([
    mountsUnder(box.dir),
    ["counters", "notifiers", "holder"].filter((name) => existsSync(box.path("state", name))),
  ]).toEqual([[], []]);
});

kernelTest("top -e fills a terminal and leaves the total there; elsewhere it prints intervals", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const top = [
    "top",
    "-e",
    "syscall:write",
    "--filter",
    "fd == 99",
    "--by",
    "comm",
    "--sum",
    "count",
    "--tree",
    pid,
    "--interval",
    "50ms",
  ];
  const job = onTerminal(box, "ttt", ["hitctl", ...top]);
  const piped = await look(box, top);
  await until(() => job.screen().includes("no hits yet"), "the screen");
  await tell(call(3, "write", 99, 0, 1000));
  await until(() => /3,000 .*puppet/.test(job.screen()), "the row");
  job.type("q");
  const { status, screen } = await job.ended();
  expect([status, screen.includes("COUNTER")]).toEqual([0, false]);
  expect(screen).toMatch(/total 3000 in 1 row \(exact, bpf\) over/);
  const lines = await piped.end();
  expectValid("top", ...lines);
  expect([lines[0].type, valuesOf(lines.at(-1))]).toEqual(["interval", { puppet: 3000 }]);

  const timed = await onTerminal(box, "ttt", ["hitctl", ...top, "--duration", "100ms"]).ended();
  expect(timed).toMatchObject({ status: 0, screen: expect.stringContaining("total 0 in 0 rows") });
  expect((await box.error(["top", "io", "--tree", pid])).code).toBe("USAGE");
});
