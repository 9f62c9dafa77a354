import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest, kernelTest, until } from "../support/index.js";
import { fixture, puppet, read, tally, write } from "./support.js";

const actions = ({ objects }) => objects.map(({ name, action }) => `${name} ${action}`);
const counterNames = async (box) => (await box.json(["counter", "list"])).counters.map(({ name }) => name);
const total = async (box, name) => (await box.json(["counter", "aggregate", name])).total;

kernelTest("a version 1 file makes its objects, and a second run changes nothing", async (box) => {
  const file = fixture("apply-v1.yaml");
  expect(await box.json(["apply", "--dry-run", file])).toMatchObject({ dry_run: true, changed: true });
  expect(actions(await box.json(["apply", file]))).toEqual(["calls create", "sizes create", "opens create"]);
  const sizes = await box.json(["counter", "show", "sizes"]);
  expect(sizes).toMatchObject({ enabled: false, bitness: 32, rules: [{ token: "7", sum: "count" }] });
  const records = () => box.sh("cd state && stat -c '%n %i %y' counters/* notifiers/*");
  const before = await records();
  const again = await box.json(["apply", file]);
  expect([again.changed, ...actions(again)]).toEqual([false, "calls unchanged", "sizes unchanged", "opens unchanged"]);
  expect(await records()).toEqual(before);
});

kernelTest("counts survive a new rule, a refused change and a failed file", async (box) => {
  const { pid, act } = await puppet(box);
  const rule = (name) => `{probes: syscall:${name}, pid: ${pid}}`;
  const file = (rules, more = "") => write(box, "a.yaml", `counters:\n  c:\n    rules: [${rules.map(rule)}]\n${more}`);
  await box.ok(["apply", file(["getppid"])]);
  await act("getppid=5");
  expect(actions(await box.json(["apply", file(["getuid", "getppid"])]))).toEqual(["c update"]);
  await act("getuid=2");

  const refused = await box.error(["apply", file(["getuid"])]);
  expect(refused).toMatchObject({
    code: "NAME_IN_USE",
    message: "a.yaml:2: counter 'c' exists, and differs in rule 1",
  });
  const more = `  d: ${rule("read")}\nnotifiers:\n  n: ${rule("read")}\n`;
  const failed = await box.error(["apply", file(["getuid", "getppid", "sched_yield", "fsynk"], more)]);
  expect(failed).toMatchObject({ code: "NO_SUCH_PROBE", message: "a.yaml:2: nothing matches syscall:fsynk" });
  expect((await box.error(["apply", "--replace", file(["fsynk"])])).code).toBe("NO_SUCH_PROBE");
  await act("sched_yield=100", "getppid=1");
  expect([await counterNames(box), await total(box, "c")]).toEqual([["c"], 8]);

  expect(actions(await box.json(["apply", "--replace", file(["getuid"])]))).toEqual(["c replace"]);
  await act("getuid=3", "getppid=1");
  expect([await counterNames(box), await total(box, "c")]).toEqual([["c"], 3]);
});

kernelTest("a replaced error counter takes its notifiers with it, and lost objects are made again", async (box) => {
  const { pid } = await puppet(box);
  const file = (size) =>
    write(
      box,
      "a.yaml",
      `counters:\n  e: {size: ${size}}\nnotifiers:\n  n: {probes: syscall:getppid, pid: ${pid}, error_counter: e}\n`,
    );
  await box.ok(["apply", file(4)]);
  expect(actions(await box.json(["apply", "--replace", file(8)]))).toEqual(["e replace", "n replace"]);
  for (const [from, to, code] of [
    ["error_counter: e", "error_counter: typo", "NO_SUCH_COUNTER"],
    ["error_counter: e", "error_counter: e, error_counter_index: 8", "OUT_OF_RANGE"],
    ["error_counter: e", "error_counter: e, backend: lttng", "BAD_FILE"],
    ["size: 8", "by: comm", "BAD_FILE"],
  ]) {
    write(box, "bad.yaml", read(box, "a.yaml").replace(from, to));
    expect((await box.error(["apply", "--replace", "bad.yaml"])).code).toBe(code);
  }
  expect((await box.json(["apply", "a.yaml"])).changed).toBe(false);
  await box.sh('umount -l $(grep -o "$HITCTL_STATE_DIR/[^ ]*" /proc/self/mounts)');
  expect((await box.json(["apply", file(8)])).objects).toMatchObject([
    { differences: ["lost"] },
    { differences: ["lost"] },
  ]);
  expect((await box.json(["notifier", "list"])).notifiers).toMatchObject([{ state: "enabled", error_counter: "e" }]);
});

kernelTest(
  "a counter that the file disables has no counts, and a token goes to the rule that names it",
  async (box) => {
    const { pid } = box.spawn(tally(), ["getppid=1000000000000"]);
    const rules = `[{probes: syscall:getppid, pid: ${pid}}, {probes: syscall:getuid, pid: ${pid}, token: 1}]`;
    await box.ok(["apply", write(box, "a.yaml", `counters:\n  c: {enabled: false, rules: ${rules}}\n`)]);
    expect([await total(box, "c"), (await box.json(["apply", "a.yaml"])).changed]).toEqual([0, false]);
  },
);

kernelTest("a notifier that the file disables has no hits until it is enabled", async (box) => {
  const { pid } = box.spawn(tally(), ["getppid=1000000000000"]);
  const file = write(box, "a.yaml", `notifiers:\n  n: {enabled: false, probes: syscall:getppid, pid: ${pid}}\n`);
  const status = async () => (await box.json(["notifier", "list"])).notifiers[0];
  await box.ok(["apply", file]);
  expect(await status()).toMatchObject({ state: "disabled", queued: 0, lost: 0 });
  await box.ok(["notifier", "enable", "n"]);
  await until(async () => (await status()).queued > 0);
});

kernelTest("a relative path starts from the file's directory", async (box) => {
  mkdirSync(box.path("etc"));
  copyFileSync(tally(), box.path("etc/program"));
  write(box, "etc/a.yaml", "counters:\n  c: {probes: 'uprobe:./program:main'}\n");
  await box.ok(["apply", "etc/a.yaml"]);
  await box.sh("etc/program getppid=0");
  expect((await box.json(["apply", "a.yaml"], { cwd: box.path("etc") })).changed).toBe(false);
  expect(await total(box, "c")).toBe(1);
});

cliTest("the systemd units are valid, and their commands are", { programs: ["systemd-analyze"] }, async (box) => {
  const units = ["apply", "serve"].map((name) => join(checkout, `systemd/hitctl-${name}.service`));
  const { status, stderr } = await box.spawn("systemd-analyze", ["verify", "--man=no", ...units]).done;
  expect([status, stderr.match(/.*hitctl.*/g)]).toEqual([0, null]);
  const [, command] = /^ExecStart=(.*)$/m.exec(readFileSync(units[0], "utf8"));
  const dryRun = await box.sh(`${command.replace("/etc/hitctl/apply.yaml", fixture("apply-v1.yaml"))} --dry-run`);
  expect(dryRun).toMatchObject({ status: 0, stderr: "hitctl: would change 3 of 3 objects\n" });
});
