/** Counters whose targets end, and `apply` on targets. */
import { copyFileSync, renameSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { call, puppet, startPuppet } from "../kernel/puppet.js";
import { cliTest, kernelTest, onDemand, until, workload } from "../support/index.js";
import { caveatsOf, childrenOf, ownSlice, startFamily, uniqueName } from "./support.js";

async function apply(box, text, ...flags) {
  writeFileSync(box.path("apply.yaml"), text);
  return (await box.json(["apply", "apply.yaml", ...flags])).objects.map(({ action, differences }) => [
    action,
    ...differences,
  ]);
}

const outcome = async (box, ...flags) => {
  const result = await box.json(["counter", "aggregate", "c", ...flags]);
  return [result.total, ...new Set(caveatsOf(result))];
};

kernelTest("the list, results and metrics say when a target has gone", async (box) => {
  const [dying, living] = [await startPuppet(box), await startPuppet(box)];
  await box.ok(["counter", "create", "dead", "-e", "syscall:getppid", "--pid", dying.pid]);
  await box.ok(["counter", "create", "held", "-e", "page-faults", "--tree", dying.pid]);
  await box.ok(["counter", "create", "quiet", "-e", "syscall:getppid", "--pid", `${dying.pid},${living.pid}`]);
  await box.ok(["notifier", "add", "n", "-e", "syscall:getppid", "--tree", dying.pid]);
  expect((await box.ok(["counter", "list"])).stdout).not.toContain("HEALTH");
  dying.child.stdin.end();
  await dying.child.done;

  const { counters } = await box.json(["counter", "list"]);
  expect(Object.fromEntries(counters.map(({ name, target_gone }) => [name, target_gone]))).toEqual({
    dead: true,
    errors: false,
    held: true,
    quiet: false,
  });
  expect((await box.ok(["counter", "list"])).stdout).toMatch(/^dead +bpf +enabled .* target_gone$/m);
  expect(await box.json(["counter", "aggregate", "dead"])).toMatchObject({
    exact: true,
    caveats: [{ code: "target_gone" }],
  });
  const { stdout } = await box.ok(["export", "--format", "prometheus"]);
  for (const line of [
    'hitctl_target_gone{counter="dead",backend="bpf"} 1',
    'hitctl_target_gone{counter="quiet",backend="bpf"} 0',
    'hitctl_notifier_target_gone{notifier="n",backend="bpf"} 1',
  ]) {
    expect(stdout).toContain(line);
  }
});

kernelTest("an apply file takes every target, and a second run changes nothing", async (box, context) => {
  const [slice, name] = [ownSlice(box, context), uniqueName(box)];
  const id = Buffer.from(name).toString("hex").padEnd(64, "0");
  await startPuppet(box, slice.enter(`docker-${id}.scope`));
  await startPuppet(box, slice.enter(`${name}.service`));
  const { pid, go } = await startFamily(box, "workers", 2);
  const file = `counters:
    c:
      rules:
        - {probes: syscall:getpgid, tree: ${pid}, comm: "fam*", uid: root}
        - {probes: syscall:getpgid, pid: [${childrenOf(pid).reverse()}]}
        - {probes: syscall:getpgid, unit: ${name}}
        - {probes: syscall:getpgid, container: "${id.slice(0, 14)}"}
notifiers:
    n: {probes: syscall:getpgid, tree: [${pid}]}`;
  expect(await apply(box, file)).toEqual([["create"], ["create"]]);
  await go();
  for (const path of [`docker-${id}.scope`, `${name}.service`]) await slice.remove(path);
  expect(await apply(box, file)).toEqual([["unchanged"], ["unchanged"]]);
  expect((await outcome(box))[0]).toBe(400);
  writeFileSync(box.path("apply.yaml"), file.replace(`tree: [${pid}]`, "comm: x"));
  expect((await box.error(["apply", "apply.yaml"])).message).toContain("differs in tree, comm");
});

cliTest("a target in a file that is empty or unclear is refused, never widened", async (box) => {
  for (const field of [
    "pid: []",
    "pid:",
    "tree: 4,242",
    "tree: 4 242",
    'comm: ""',
    "comm: [a, b]",
    "unit: .service",
    "unit:",
    "container: [a]",
    "uid: no-such-user",
  ]) {
    writeFileSync(box.path("a.yaml"), `counters:\n  c:\n    probes: syscall:sync\n    ${field}\n`);
    expect(await box.error(["apply", "--dry-run", "a.yaml"]), field).toMatchObject({
      code: "BAD_FILE",
      message: expect.stringMatching(/^\S*a\.yaml:4: (?!\S*a\.yaml)/),
    });
  }
});

kernelTest("apply mends a counter whose cgroup was replaced, and keeps its counts and caveat", async (box, context) => {
  const slice = ownSlice(box, context);
  const restart = async (calls) => {
    const [shell, ...args] = slice.enter("a");
    await box.spawn(shell, [...args, puppet(), call(calls, "getppid")]).done;
  };
  const file = `counters:\n  c: {probes: syscall:getppid, cgroup: ${slice.top}/a, token: 5}`;
  slice.enter("a");
  await apply(box, file);
  await restart(1);
  await slice.remove("a");
  await restart(20);
  expect(await apply(box, file, "--dry-run")).toEqual([["update", "replaced cgroup"]]);
  expect(await apply(box, file)).toEqual([["update", "replaced cgroup"]]);
  await restart(300);
  expect(await apply(box, file)).toEqual([["unchanged"]]);
  expect([await outcome(box, "--reset"), await outcome(box)]).toEqual([[301, "not_followed"], [0]]);
});

kernelTest("apply mends a counter whose file was replaced, for the processes that it had", async (box) => {
  const install = (source) => (copyFileSync(source, box.path("new")), renameSync(box.path("new"), box.path("app")));
  install(workload("profiled"));
  // The loop is a child that starts after the counter, and so is older than the mended rule.
  const shell = box.spawn("sh", ["-c", "read line; (while read line; do ./app $line; echo; done); :"]);
  const touch = (times) => (
    shell.stdin.write(`${"touch 1 ".repeat(times)}\n`),
    (shell.output.stdout = ""),
    until(() => shell.output.stdout)
  );
  const file = `counters:\n  c: {probes: "uprobe:./app:touch_pages", pid: ${shell.pid}}`;
  await apply(box, file);
  shell.stdin.write("\n");
  await touch(1);

  install(puppet());
  writeFileSync(box.path("apply.yaml"), file);
  expect((await box.error(["apply", "apply.yaml"])).code).toBe("NO_SUCH_PROBE");
  expect((await box.json(["counter", "list"])).counters).toMatchObject([{ name: "c", rules: [{ token: "1" }] }]);

  install(workload("profiled"));
  await touch(20);
  expect(await apply(box, file)).toEqual([["update", "replaced file"]]);
  await touch(3);
  expect(await apply(box, file)).toEqual([["unchanged"]]);
  const [total, ...codes] = await outcome(box, "--reset");
  expect([total, codes.includes("file_changed"), codes.includes("children_left_out")]).toEqual([4, true, false]);
  expect(await outcome(box)).toEqual([0]);
});

cliTest("apply leaves a counter alone whose process has ended", { unprivileged: true }, async (box) => {
  const { pid } = await onDemand(box);
  const file = `counters:\n  c: {probes: page-faults, tree: ${pid}}`;
  await apply(box, file);
  process.kill(pid);
  await until(async () => (await outcome(box)).includes("target_gone"), "the note");
  expect(await apply(box, file)).toEqual([["unchanged"]]);
});
