/** What only the bpf back end does with stacks: user probes, the kernel's own, targets and named objects. */
import { copyFileSync, readdirSync, rmSync } from "node:fs";
import { expect } from "vitest";
import { jsonLines, kernelTest, until } from "../support/index.js";
import { look, uniqueName } from "../targets/support.js";
import { byStack, codesOf, getppid, lineOf, ownFrames, shell, source, stacks } from "./support.js";

/** A copy of the workload under a name of the test's own. */
function ownCopy(box) {
  copyFileSync(stacks(), box.path(uniqueName(box)));
  return [uniqueName(box), box.path(uniqueName(box))];
}

kernelTest("a function's caller is the function that called it, at its entry and at its return", async (box) => {
  const [, program] = ownCopy(box);
  const probes = ["-e", `uprobe:${program}:mark`, "-e", `uretprobe:${program}:mark`];
  const { rows } = await box.json(["run", ...probes, "--by", "event,caller,ustack,kstack", "--", program, "deep", 1]);
  const seen = rows.map(({ key }) => [key.event.split(":")[0], key.caller, ownFrames(key.ustack), key.kstack]);
  expect(seen.sort()).toEqual([
    ["uprobe", "descend", "mark < descend < descend < main < _start", []],
    ["uretprobe", "descend", "descend < descend < main < _start", []],
  ]);
});

kernelTest("a stack goes through a return address that the kernel's return probe has swapped", async (box) => {
  await shell(box, `cc -O2 ${source("swapped.c")} -o swapped`);
  const probes = ["-e", "uretprobe:./swapped:by_pointer", ...getppid];
  const { stdout, stderr } = await box.ok(["run", ...probes, "--by", "caller,ustack", "--json", "--", "./swapped"]);
  expect(stderr).toContain("swaps the return address");
  expect(byStack(JSON.parse(stdout))).toEqual({ "mark < main < _start": 1, "main < _start": 1 });
  expect(byStack(JSON.parse(stdout), "caller")).toEqual({ mark: 1, main: 1 });
});

kernelTest("a running process has both its stacks at a tracepoint, though its program was replaced", async (box) => {
  const [, program] = ownCopy(box);
  const child = box.spawn(program, [], { env: { STACKS_WAIT: "1" } });
  await until(async () => (await box.sh(`grep -q libc /proc/${child.pid}/maps`)).status === 0);
  rmSync(program);
  const flags = ["-e", "tracepoint:syscalls:sys_enter_getppid", "--by", "kstack,ustack", "--pid", child.pid];
  const stat = await look(box, ["stat", ...flags]);
  child.stdin.end();
  const [result] = await stat.ended();
  expect(byStack(result)).toEqual({ "seventy < main < _start": 70, "thirty < main < _start": 30 });
  expect(result.rows[0].key.kstack.join()).toMatch(/^(?!.*(bpf|perf)_).*syscall/i);
});

kernelTest("a named counter needs no process, learns a new program at a read, and keeps its names", async (box) => {
  const [name, program] = ownCopy(box);
  await box.ok(["counter", "create", "c", ...getppid, "--by", "caller,ustack", "--comm", name]);
  await box.spawn(program).done;
  const first = await box.json(["counter", "aggregate", "c", "--reset"]);
  expect([byStack(first, "caller"), first.total]).toEqual([{ seventy: 70, thirty: 30 }, 100]);
  expect(byStack(first)).toHaveProperty(["seventy < [no table yet] < [truncated]"], 70);
  expect(first.caveats.at(-1).message).toMatch(/100 of 100 hits.*before its table/);

  await box.spawn(program).done;
  const lined = await box.json(["counter", "aggregate", "c", "--lines", "--key", "thirty*"]);
  expect(byStack(lined, "caller")).toEqual({ [`thirty (${lineOf("THIRTY")})`]: 30 });
  rmSync(program);
  const later = await box.json(["counter", "aggregate", "c"]);
  expect([byStack(later), codesOf(later)]).toEqual([
    { "seventy < main < _start": 70, "thirty < main < _start": 30 },
    ["target_absent"],
  ]);
  expect((await box.ok(["counter", "read", "c", "--format", "prometheus"])).stdout).toContain(";seventy;main;");
  await box.ok(["counter", "destroy", "c"]);
  expect(readdirSync(`${box.stateDir}/bpf`).filter((file) => file.startsWith("counter-"))).toEqual([]);
});

kernelTest("a reset gives the room of its stacks to later ones", async (box) => {
  const [name, program] = ownCopy(box);
  await box.ok([
    "counter",
    "create",
    "c",
    "-e",
    `uprobe:${program}:mark`,
    "--by",
    "ustack",
    "--max-keys",
    9,
    "--comm",
    name,
  ]);
  for (const [depth, isFull] of [
    [4, true],
    [3, false],
  ]) {
    await box.spawn(program, ["many", depth]).done;
    const result = await box.json(["counter", "aggregate", "c", "--reset"]);
    expect([result.total, result.exact, codesOf(result).includes("stacks_truncated")]).toEqual([
      2 ** depth,
      true,
      isFull,
    ]);
  }
});

kernelTest("a notifier queues stacks while nothing watches", async (box) => {
  const [name, program] = ownCopy(box);
  await box.ok(["notifier", "add", "n", "-e", `uprobe:${program}:mark`, "--capture", "ustack", "--comm", name]);
  await box.spawn(program, ["deep", 0]).done;
  const [hit] = jsonLines((await box.ok(["notifier", "watch", "n", "--drain", "--json"])).stdout);
  expect(ownFrames(hit.captures.ustack)).toBe("mark < descend < main < _start");
});
