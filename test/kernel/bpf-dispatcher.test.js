/** Named rules on system calls share a dispatcher, and a disabled object has no probes. */
import { copyFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { hostTest, kernelTest, mountsUnder, until, workload } from "../support/index.js";
import { call, caveatsOf, startPuppet, string, valuesOf } from "./puppet.js";

const words = (line) => line.split(" ");
const bystanders = async (box) => (await box.json(words("doctor --backend bpf"))).backends[0].bystanders;
const aggregate = (box, name, ...flags) => box.json(["counter", "aggregate", name, ...flags]);
const NOTHING = { dispatchers: 0, unshared_programs: 0, other_probes: 0, call_ns: null };

async function applyCounters(box, count, counterOf) {
  const counters = Object.fromEntries(Array.from({ length: count }, (_, i) => [`c${i}`, counterOf(i)]));
  writeFileSync(box.path("counters.json"), JSON.stringify({ version: 1, counters }));
  await box.ok(["apply", "counters.json"]);
}

/** By name, the total of each counter, which must be exact. */
async function totals(box) {
  const { counters } = await box.json(["export"]);
  expect(counters.flatMap(({ caveats }) => caveats.map(({ code }) => code))).not.toContain("skipped");
  return Object.fromEntries(counters.map(({ name, total }) => [name, total]));
}

const each = (count, totalOf) => Object.fromEntries(Array.from({ length: count }, (_, i) => [`c${i}`, totalOf(i)]));

hostTest("more rules on one call than a hit has tail calls all count, behind one program", async (box) => {
  const [first, second] = [await startPuppet(box), await startPuppet(box)];
  await applyCounters(box, 40, (i) => ({ probes: "syscall:close", max_keys: 2, pid: (i % 4 ? first : second).pid }));
  // 6 is close for a 32-bit call and lstat for others, and 3 is close only for those others.
  await first.tell(call(5, "close", 99), "call32 2 6 99", call(9, 6), "call32 9 3 99");
  await second.tell(call(1, "close", 99));
  expect(await totals(box)).toEqual(each(40, (i) => (i % 4 ? 7 : 1)));
  const cost = await bystanders(box);
  expect(cost).toMatchObject({ dispatchers: 1, unshared_programs: 0, process_programs: 2 });
  expect(Math.min(cost.call_ns, cost.bare_call_ns)).toBeGreaterThan(0);

  // The first pack is then empty, and passes calls on.
  await box.ok(["counter", "disable", ...Object.keys(each(20, String))]);
  await first.tell(call(10, "close", 99));
  expect(await totals(box)).toEqual(each(40, (i) => (i % 4 ? (i < 20 ? 7 : 17) : 1)));
  await box.ok(words("counter disable --all"));
  expect(await bystanders(box)).toMatchObject(NOTHING);
  await box.ok(words("counter destroy --all"));
  expect(mountsUnder(box.dir)).toEqual([]);
});

hostTest("a second dispatcher takes the rules that the first has no room for", async (box) => {
  const puppet = await startPuppet(box);
  await applyCounters(box, 34, () => ({ probes: "syscall:close", coalesce_hits: true, max_keys: 2, pid: puppet.pid }));
  await puppet.tell(call(3, "close", 99));
  expect(await totals(box)).toEqual(each(34, () => 3));
  expect(await bystanders(box)).toMatchObject({ dispatchers: 2, unshared_programs: 0 });
  await box.ok(words("counter destroy c32 c33"));
  expect(await bystanders(box)).toMatchObject({ dispatchers: 1 });
});

hostTest("32 commands at once lose and double no hit of a flood on two CPUs", async (box) => {
  const floods = [await startPuppet(box), await startPuppet(box)];
  const pid = floods.map((flood) => flood.pid);
  // Even ones stay as they are or are reset, and share their packs with odd ones, which change.
  await applyCounters(box, 48, (i) => ({ probes: "syscall:getppid", max_keys: 2, pid, enabled: i % 6 !== 5 }));
  for (const [cpu, flood] of floods.entries()) await flood.tell(`cpu ${cpu}`, "flood");
  const rule = `-e syscall:getppid --pid ${pid}`;
  const commands = Array.from({ length: 8 }, (_, i) => [
    `counter aggregate c${6 * i} --reset`,
    `counter ${i % 2 ? "destroy" : "disable"} c${6 * i + 1}`,
    i % 2 ? `counter create new${i} ${rule}` : `counter attach c${6 * i + 3} ${rule}`,
    i % 2 ? `notifier add n${i} ${rule} --buffer-size 4k` : `counter enable c${6 * i + 5}`,
  ]).flat();
  const answers = await Promise.all(commands.map((command) => box.json(words(command))));
  let made = 0;
  for (const flood of floods) made += Number(await flood.tell("calm"));
  const left = await totals(box);
  for (let i = 0; i < 48; i += 2) expect(left[`c${i}`] + (i % 6 ? 0 : answers[(4 * i) / 6].total), `c${i}`).toBe(made);
});

kernelTest("rules of every kind and scope go behind the dispatchers", async (box) => {
  const [puppet, stranger] = [await startPuppet(box), await startPuppet(box)];
  const name = `dispatched${puppet.pid % 9999}`;
  const uid = 40_000 + (puppet.pid % 9999);
  await puppet.tell(`name ${string(name)}`, `uid ${uid}`);
  const [close, pid] = ["-e syscall:close", `--pid ${puppet.pid}`];
  const counters = {
    comm: [`${close} --comm *${name.slice(3)}`, 3],
    uid: [`${close} --uid ${uid}`, 3],
    ownPack: [`${close} --coalesce-hits ${pid}`, 3],
    values: [`${close} --by path(fd),peer(fd),cmdline,exe ${pid}`, 3],
    stacks: [`-e syscall-exit:close --by ustack,kstack,path(fd) ${pid}`, 3],
    timed: [`-e syscall-exit:close --stats duration ${pid}`, 3],
    since: [`${close} --since syscall:close --by start.fd,fd ${pid}`, 2],
    function: [`-e uprobe:${workload("puppet")}:obey ${pid}`, 3],
  };
  for (const [counter, [flags]] of Object.entries(counters)) await box.ok(words(`counter create ${counter} ${flags}`));
  for (const one of [puppet, stranger]) await one.tell(...[90, 91, 92].map((fd) => call(1, "close", fd)));
  expect(await totals(box)).toEqual(Object.fromEntries(Object.entries(counters).map(([key, [, hits]]) => [key, hits])));
  expect(valuesOf(await aggregate(box, "since"))).toEqual({ "90,91": 1, "91,92": 1 });
  expect(await bystanders(box)).toMatchObject({ dispatchers: 2, unshared_programs: 0, other_probes: 1 });

  await box.ok(words("counter disable --all"));
  expect(await bystanders(box)).toMatchObject(NOTHING);
  await puppet.tell(call(1, "close", 93));
  await box.ok(words("counter enable --all"));
  await puppet.tell(...[94, 95, 96].map((fd) => call(1, "close", fd)));
  expect(await totals(box)).toEqual(
    Object.fromEntries(Object.entries(counters).map(([key, [, hits]]) => [key, 2 * hits])),
  );
  // The start from before the pause is paired with nothing.
  expect(Object.keys(valuesOf(await aggregate(box, "since")))).toEqual(["90,91", "91,92", "94,95", "95,96"]);
});

kernelTest("without a dispatcher a rule has links of its own, which go when it is disabled", async (box) => {
  const puppet = await startPuppet(box);
  box.env.HITCTL_BPF_DISABLE = "dispatcher";
  await applyCounters(box, 2, (i) => ({ probes: "syscall:close", coalesce_hits: i === 1, pid: puppet.pid }));
  await puppet.tell(call(2, "close", 99));
  expect(await bystanders(box)).toMatchObject({ dispatchers: 0, unshared_programs: 2, bare_call_ns: null });
  await box.ok(words("counter disable --all"));
  expect(await bystanders(box)).toMatchObject(NOTHING);
  delete box.env.HITCTL_BPF_DISABLE;
  await box.ok(words("counter enable --all"));
  await puppet.tell(call(3, "close", 99));
  expect(await totals(box)).toEqual({ c0: 5, c1: 5 });
  expect(await bystanders(box)).toMatchObject({ dispatchers: 1, unshared_programs: 0 });
});

kernelTest("what is added to a disabled object, or as one, is not left attached", async (box) => {
  const puppet = await startPuppet(box);
  const rule = { probes: ["syscall:close", "tracepoint:task:task_rename"], pid: puppet.pid };
  const file = { version: 1, counters: { c: { enabled: false } }, notifiers: { n: { ...rule, enabled: false } } };
  writeFileSync(box.path("objects.json"), JSON.stringify(file));
  await box.ok(["apply", "objects.json"]);
  await box.ok(words(`counter attach c -e ${rule.probes.join(" -e ")} --pid ${puppet.pid}`));
  expect(await bystanders(box)).toMatchObject(NOTHING);
  const hit = () => puppet.tell(call(2, "close", 99), `name ${string("other")}`);
  await hit();
  for (const command of ["counter enable c", "notifier enable n", "counter enable c"]) await box.ok(words(command));
  await hit();
  expect(await aggregate(box, "c")).toMatchObject({ total: 3, exact: true });
  expect((await box.json(words("notifier list"))).notifiers).toMatchObject([{ queued: 3, lost: 0 }]);
});

kernelTest("a daemon that starts while its counter is disabled counts afterwards", async (box) => {
  const shell = box.spawn("sh");
  await box.ok(words(`counter create c -e syscall:getpgid --pid ${shell.pid}`));
  await box.ok(words("counter disable c"));
  shell.stdin.end(`mkfifo go; ( (cat go; exec ${workload("hits")} "getpgid 4") & ); echo started\n`);
  await until(() => shell.exitCode !== null);
  await box.ok(words("counter enable c"));
  writeFileSync(box.path("go"), "");
  await shell.done;
  expect(await aggregate(box, "c")).toMatchObject({ total: 4, exact: true });
});

kernelTest("a user probe leaves its program while disabled, and comes back to the file that is there", async (box) => {
  const shell = box.spawn("sh");
  const install = () => (
    copyFileSync(workload("hits"), box.path("next")),
    renameSync(box.path("next"), box.path("app"))
  );
  let runs = 0;
  const runApp = () => {
    shell.stdin.write(`./app; echo run ${++runs}\n`);
    return until(() => shell.output.stdout.includes(`run ${runs}`));
  };
  install();
  await box.ok(words(`counter create c -e uprobe:./app:main --pid ${shell.pid}`));
  await box.ok(words(`counter attach c -e syscall:chdir --pid ${shell.pid}`));
  await runApp();
  await box.ok(words("counter disable c"));
  install();
  await runApp();
  expect(await aggregate(box, "c")).toMatchObject({ total: 1, exact: true });
  await box.ok(words("counter enable c"));
  await runApp();
  expect(await aggregate(box, "c")).toMatchObject({ total: 2, exact: true });

  await box.ok(words("counter disable c"));
  rmSync(box.path("app"));
  expect((await box.ok(words("counter enable c"))).stderr).toMatch(/rule 1 could not be attached again/);
  shell.stdin.write("cd .\n");
  await runApp();
  expect(await aggregate(box, "c", "--reset")).toMatchObject({ total: 3, exact: false });
  expect(caveatsOf(await aggregate(box, "c"))).toEqual(["not_placed"]);

  install();
  await box.ok(words("counter enable c"));
  await aggregate(box, "c", "--reset");
  await runApp();
  expect(await aggregate(box, "c")).toMatchObject({ total: 1, exact: true });
});
