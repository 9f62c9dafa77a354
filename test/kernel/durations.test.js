/** Durations, the arguments of an entry, and --since. A duration is checked against the workload's own clock. */
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { cliTest, isGuest, isThorough, jsonLines, hostTest, kernelTest, until } from "../support/index.js";
import { call, caveatsOf, puppet, startPuppet, string, valuesOf } from "./puppet.js";
import { expectDurations, timed } from "./timed.js";

const [LSEEK, FTRUNCATE] = [8, 77];
const outcome = ({ total, unpaired, exact }) => ({ total, unpaired, exact });
const bySize = ["-e", "syscall:ftruncate", "--since", "syscall:lseek", "--match", "length=offset"];

for (const backend of isGuest && !isThorough ? ["bpf"] : ["bpf", "ptrace"]) {
  const test = (name, body) => (backend === "bpf" ? kernelTest : cliTest)(`${name} (${backend})`, body);
  const run = (box, flags, ...command) => box.json(["run", "--backend", backend, ...flags, "--", ...command]);

  test("each thread's system call has its own duration", async (box) => {
    const flags = ["--backend", backend, "-e", "syscall-exit:pselect6"];
    const result = await expectDurations(box, flags, "n", [timed(), "naps"]);
    expect(caveatsOf(result)).toEqual(backend === "ptrace" ? ["stops_included"] : []);
  });

  test("every return has its entry, across forks, threads, signals and execs", async (box) => {
    const command = ["sh", "-c", `${timed()} functions; exec ${timed()} stacks`];
    const result = await run(box, ["-e", "syscall-exit:*", "--by", "event", "--filter", "duration >= 0"], ...command);
    expect(result).toMatchObject({ exact: true, unpaired: 0 });
    expect(valuesOf(result)).toMatchObject({
      "syscall-exit:clone3": 8,
      "syscall-exit:execve": 2,
      "syscall-exit:rt_sigreturn": 2,
    });
  });

  test("--since pairs by thread, and the last start wins", async (box) => {
    const flags = [
      "-e",
      "syscall:close",
      "--since",
      "syscall:access",
      "--by",
      "fd,start.filename,start.mode,start.event",
    ];
    const access = (name, mode) => call(1, "access", string(name), mode);
    const orders = [
      call(1, "close", 90),
      access("/a", 1),
      access("/b", 2),
      call(2, "close", 91),
      access("/c", 4),
      call(1, "close", 92),
    ];
    const result = await run(box, flags, puppet(), ...orders);
    expect(valuesOf(result)).toEqual({ "91,/b,2,syscall:access": 1, "92,/c,4,syscall:access": 1 });
    expect([outcome(result), caveatsOf(result)]).toEqual([
      { total: 2, unpaired: 2, exact: false },
      expect.arrayContaining(["unpaired"]),
    ]);
  });

  test("--match pairs by numbers and strings, and an end that the filter turns away is not unpaired", async (box) => {
    const flags = ["-e", "syscall:getxattr", "--since", "syscall:access", "--match", "pid,pathname=filename,size=mode"];
    const end = (name, size) => call(1, "getxattr", string(name), 0, 0, size);
    const orders = [
      call(1, "access", string("/a"), 1),
      call(1, "access", string("/b"), 2),
      end("/a", 2),
      end("/b", 2),
      end("/a", 1),
      end("/z", 9),
    ];
    const result = await run(box, [...flags, "--by", "start.filename", "--filter", "size < 9"], puppet(), ...orders);
    expect([valuesOf(result), result.unpaired]).toEqual([{ "/a": 1, "/b": 1 }, 1]);
  });

  test("a probe since itself gives the time between its hits", async (box) => {
    const flags = ["-e", "syscall:close", "--since", "syscall:close", "--by", "start.fd,fd"];
    const result = await run(box, flags, puppet(), ...[90, 91, 92].map((fd) => call(1, "close", fd)));
    expect([valuesOf(result), result.unpaired]).toEqual([{ "90,91": 1, "91,92": 1 }, 1]);
  });

  test("trace shows the duration that it is asked about", async (box) => {
    const flags = [
      "--backend",
      backend,
      "--json",
      "-e",
      "syscall-exit:pselect6",
      "--filter",
      "duration >= 14ms && n == 7",
    ];
    const lines = jsonLines((await box.ok(["trace", ...flags, "--", timed(), "naps"])).stdout);
    expect(lines).toMatchObject([{ captures: { n: 7 } }, { hits: 1, unpaired: 0, exact: true }]);
    expect(lines[0].captures.duration).toBeGreaterThanOrEqual(14e6);
  });
}

for (const name of isGuest && !isThorough ? ["slow"] : ["slow", "tail", "hop"]) {
  kernelTest(
    `a function has its own duration and arguments in recursion, threads and handlers (${name})`,
    async (box) => {
      await expectDurations(box, ["-e", `uretprobe:${timed()}:${name}`], "arg0", [timed(), "functions", name]);
    },
  );
}

kernelTest(
  "a call that is jumped out of leaves no start behind, and one that changes threads keeps its own",
  async (box) => {
    await expectDurations(box, ["-e", `uretprobe:${timed()}:slow`], "arg0", [timed(), "stacks"]);
  },
);

kernelTest(
  "a function that only returns is paired with its own entry, and since itself with the one before",
  async (box) => {
    const run = async (...flags) =>
      outcome(await box.json(["run", ...flags, "--filter", "duration >= 0", "--", timed(), "empty"]));
    const probe = `${timed()}:empty`;
    expect(await run("-e", `uretprobe:${probe}`)).toEqual({ total: 3, unpaired: 0, exact: true });
    expect(await run("-e", `uprobe:${probe}`, "--since", `uprobe:${probe}`)).toEqual({
      total: 2,
      unpaired: 1,
      exact: false,
    });
  },
);

hostTest("a call that began before the probe is unpaired, until a reset", async (box) => {
  const target = box.spawn(timed(), ["early"]);
  await until(() => target.output.stdout.includes("ready"));
  await until(() => readFileSync(`/proc/${target.pid}/syscall`, "latin1").startsWith("0 "), "the read to block");
  const create = (name, probe, by) => box.ok(["counter", "create", name, "--pid", target.pid, "-e", probe, "--by", by]);
  await create("function", `uretprobe:${timed()}:slow`, "arg0,ret");
  await create("call", "syscall-exit:read", "log2(duration)");
  target.stdin.end("\n");
  await target.done;
  const read = (name, ...flags) => box.json(["counter", "aggregate", name, ...flags]);
  const result = await read("function");
  expect([valuesOf(result), outcome(result)]).toEqual([{ "2,-2": 1 }, { total: 1, unpaired: 1, exact: false }]);
  expect(outcome(await read("call", "--reset"))).toEqual({ total: 0, unpaired: 1, exact: false });
  expect(outcome(await read("call"))).toEqual({ total: 0, unpaired: 0, exact: true });
});

kernelTest("an exit that had no entry is not paired with an earlier call's", async (box) => {
  const result = await box.json([
    "run",
    "-e",
    "syscall-exit:getppid",
    "--by",
    "errno,duration >= 0",
    "--",
    timed(),
    "denied",
  ]);
  expect([valuesOf(result), result.unpaired]).toEqual([{ "0,1": 1 }, 1]);
});

kernelTest("the scope applies to the start, and a start outside it replaces one inside", async (box) => {
  const [inside, outside] = [await startPuppet(box), await startPuppet(box)];
  // No other process seeks this far.
  const far = 0x7a000000;
  const [start, end] = [LSEEK, FTRUNCATE].map((number) => (n) => call(1, number, -1, far + n, 0));
  await box.ok([
    "counter",
    "create",
    "c",
    ...bySize,
    "--pid",
    inside.pid,
    "--filter",
    `length >= ${far}`,
    "--by",
    `length & 15,start.pid == ${inside.pid}`,
  ]);
  await inside.tell(start(1), start(3));
  await outside.tell(end(1), start(2), start(3), end(3));
  await inside.tell(end(2));
  const result = await box.json(["counter", "aggregate", "c"]);
  expect([valuesOf(result), result.exact]).toEqual([{ "1,1": 1 }, true]);
});

hostTest("a full table of starts is reported once an end misses its start", async (box) => {
  const run = (calls) => box.json(["run", ...bySize.with(-1, "pid,length=offset"), "--", timed(), "many", calls]);
  expect(outcome(await run(70_000))).toEqual({ total: 70_000, unpaired: 0, exact: true });
  const full = await run(90_000);
  expect([full.total + full.unpaired, caveatsOf(full)]).toEqual([90_000, ["starts_dropped", "unpaired"]]);
});

hostTest("a start that cannot be is refused before anything runs, with the right spelling", async (box) => {
  const refusal = async (...flags) => {
    const { message, hint } = await box.error(["run", ...flags, "--", "true"]);
    return `${message}; ${hint}`;
  };
  const since = ["-e", "syscall:close", "--since", "syscall:access"];
  for (const [flags, words] of [
    [["-e", "syscall:read", "--by", "duration"], "write syscall-exit:read"],
    [["-e", "syscall-exit:read", "--by", "duraton"], "duration"],
    [["-e", "syscall-exit:read", "--by", "start.fd"], "--since PROBE"],
    [["-e", "syscall:read", "--match", "fd"], "--match needs --since"],
    [[...since, "--by", "start.filenam"], "filename"],
    [[...since, "--match", "fd=filename"], "not both integers or both strings"],
    [[...since, "--match", "duration=mode"], "only once a start has been found"],
    [["-e", "syscall-exit:read", "--by", "duration", "--backend", "lttng"], "--backend bpf"],
    [["-e", "ust:a:b", "--since", "ust:a:c"], "usdt:"],
  ].slice(isGuest ? -1 : 0)) {
    expect(await refusal(...flags)).toContain(words);
  }
});
