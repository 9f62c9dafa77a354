/** A patched workload prints and exits as it does alone, and its counts are exact. */
import { expect } from "vitest";
import { shell } from "../probes/support.js";
import { cliTest, nodePath } from "../support/index.js";
import {
  FEW_STOPS,
  install,
  installGo,
  installJava,
  modes,
  probes,
  traced,
  tracedExactly,
  unprivileged,
} from "./support.js";

const COUNTED = "uprobe:./app:counted";
const needing = (...programs) => ({ ...unprivileged, programs });
const alone = (box, [program, ...args]) => box.spawn(program, args, { input: "" }).done;

/** Runs a command alone, and then traced with --wait-tree. It must print the same. */
async function compared(box, flags, command) {
  const { status, stdout, stderr } = await alone(box, command);
  expect(status, stdout + stderr).toBe(0);
  const result = await tracedExactly(box, ["--wait-tree", ...flags], command);
  expect(result.stdout).toBe(stdout);
  return result;
}

/** The same, with a probe for each of the `expected` counts. */
async function expectUnnoticed(box, command, expected, flags = []) {
  const result = await compared(box, [...flags, ...probes(...Object.keys(expected))], command);
  expect(result.counts).toEqual(expected);
  return result;
}

const expectPatchedSite = ({ told }) => expect(told.call_stops, "stops in 1,000 calls").toBeLessThan(FEW_STOPS);

const HOT = { [COUNTED]: 1100, "syscall:getppid": 1100 };
const RACING = { [COUNTED]: 16_000, "syscall:getppid": 17_101 };

cliTest("a system call stops twice, with --wait-tree once, and not at all when patched", unprivileged, async (box) => {
  install(box, "sites");
  const stopsPerCall = async (...flags) => {
    const { counts, told } = await tracedExactly(box, flags, ["./app", "hot"]);
    expect(counts).toMatchObject({ "syscall:getppid": 1100 });
    return Math.round(told.call_stops / 1000);
  };
  expect(await stopsPerCall()).toBe(2);
  expect(await stopsPerCall("--wait-tree", "--no-patch")).toBe(1);
  expect(await stopsPerCall("--wait-tree")).toBe(0);
});

cliTest("the calls that hitctl injects are not counted", unprivileged, async (box) => {
  install(box, "sites", { flags: ["-static"] });
  const countsWith = async (...flags) =>
    (await tracedExactly(box, [...flags, ...probes("syscall:*", COUNTED)], ["./app", "hot"])).counts;
  const unpatched = await countsWith("--no-patch");
  expect(unpatched).toMatchObject(HOT);
  expect(await countsWith()).toEqual(unpatched);
  expect(await countsWith("--wait-tree")).toEqual(unpatched);
});

cliTest("a hot site keeps the flags, the registers and the red zone", unprivileged, async (box) => {
  install(box, "sites");
  expectPatchedSite(await expectUnnoticed(box, ["./app", "state"], { "syscall:getppid": 1200 }));
});

cliTest("sites are patched while other threads run through them", unprivileged, async (box) => {
  install(box, "sites");
  expectPatchedSite(await expectUnnoticed(box, ["./app", "racing"], RACING));
});

cliTest("a site is patched while another thread sleeps in it", unprivileged, async (box) => {
  install(box, "sites");
  expectPatchedSite(await expectUnnoticed(box, ["./app", "asleep"], { "syscall:readv": 1101 }));
});

cliTest("children of vfork share a hot site with their parent", unprivileged, async (box) => {
  install(box, "sites");
  await expectUnnoticed(box, ["./app", "vforks"], { "syscall:vfork": 100, "syscall:getppid": 100 });
});

for (const [name, scenario, calls, outcome] of [
  ["a patched call that ignored signals restart counts once", "ignored", 1101, "read a byte"],
  ["a patched call that handlers restart counts each time", "restarted", 1104, "read a byte"],
  ["a patched call that a handler interrupts fails with EINTR", "interrupted", 1101, "interrupted"],
]) {
  cliTest(name, unprivileged, async (box) => {
    install(box, "sites");
    const result = await expectUnnoticed(box, ["./app", scenario], { "syscall:readv": calls });
    expect(result.stdout).toBe(`${outcome}\ndone\n`);
    expectPatchedSite(result);
  });
}

cliTest("a thread that is cancelled at a patched site runs its destructors", unprivileged, async (box) => {
  install(box, "unwinding");
  const result = await expectUnnoticed(box, ["./app", "cancelled"], { "syscall:readv": 1101 });
  expect(result.stdout).toContain("destroyed 2\n");
  expectPatchedSite(result);
});

for (const [mode, flags] of modes.filter(([name]) => name !== "with a filter")) {
  cliTest(`${mode}: exceptions pass through a call among the first instructions`, unprivileged, async (box) => {
    install(box, "unwinding");
    const expected = {
      "uprobe:./app:calls_at_once": 50,
      "uprobe:./app:calls_pointer": 50,
      "uprobe:./app:thrower": 100,
    };
    const { stdout } = await expectUnnoticed(box, ["./app", "exceptions"], expected, flags);
    expect(stdout).toContain("caught 4950, destroyed 100\n");
  });

  cliTest(`${mode}: in a storm of signals, counts are exact and backtraces whole`, unprivileged, async (box) => {
    install(box, "signals");
    const args = [...flags, ...probes(COUNTED, "syscall:getppid")];
    const { stdout, counts, told } = await compared(box, args, ["./app", "storm"]);
    expect(stdout).toBe("0 short backtraces\ndone\n");
    expect(counts).toEqual({ [COUNTED]: told.function_calls, "syscall:getppid": told.system_calls });
  });

  cliTest(`${mode}: a fault is at its own address, and its retry is not a call`, unprivileged, async (box) => {
    install(box, "signals");
    const expected = Object.fromEntries(
      ["first", "second", "dividing"].map((name) => [`uprobe:./app:faults_${name}`, 5]),
    );
    const { stdout } = await expectUnnoticed(box, ["./app", "faults"], expected, flags);
    expect(stdout).toContain("SIGSEGV at +0\nSIGSEGV at +2\nSIGFPE at +2, for +2\n");
  });

  cliTest(`${mode}: a fault with no handler ends the workload, and its call is counted`, unprivileged, async (box) => {
    install(box, "signals");
    const probe = "uprobe:./app:faults_second";
    const { status, counts } = await traced(box, [...flags, ...probes(probe)], ["./app", "crash"]);
    expect([status, counts]).toEqual([139, { [probe]: 1 }]);
  });

  cliTest(`${mode}: a program keeps its own handling of SIGTRAP`, unprivileged, async (box) => {
    install(box, "signals");
    const { stdout } = await expectUnnoticed(box, ["./app", "traps"], { [COUNTED]: 43 }, flags);
    expect(stdout).toContain("handled, blocked, 0 traps\nhandled, open, 3 traps\nignored, open, 3 traps\n");
  });
}

for (const [kind, compiler, flags] of [
  ["a static program", "cc", ["-static"]],
  ["a program on musl", "musl-gcc", ["-specs=/usr/lib/x86_64-linux-musl/musl-gcc.specs"]],
]) {
  cliTest(`${kind} is patched, and its threads can be cancelled`, needing(compiler), async (box) => {
    install(box, "sites", { flags });
    const hot = await expectUnnoticed(box, ["./app", "hot"], HOT);
    expect(hot.told.function_stops).toBeLessThan(FEW_STOPS);
    expectPatchedSite(hot);
    const { stdout } = await expectUnnoticed(box, ["./app", "cancelled"], { "syscall:readv": 1101 });
    expect(stdout).toBe("cleaned up\ndone\n");
  });
}

for (const sanitizer of ["address", "thread"]) {
  // LeakSanitizer uses ptrace itself.
  const options = { ...needing("setarch"), env: { ASAN_OPTIONS: "detect_leaks=0" } };
  cliTest(`a program with the ${sanitizer} sanitizer is patched`, options, async (box) => {
    install(box, "sites", { flags: [`-fsanitize=${sanitizer}`] });
    // These runtimes cannot start where the kernel randomises addresses by more than 28 bits.
    expectPatchedSite(await expectUnnoticed(box, ["setarch", "-R", "./app", "racing"], RACING));
  });
}

cliTest("a stripped Go program is preempted, and recovers from nil, in patched code", needing("go"), async (box) => {
  await installGo(box, "-ldflags=-s");
  const result = await expectUnnoticed(box, ["./app", 3_000_000], {
    "uprobe:./app:main.counted": 12_000_000,
    "uprobe:./app:main.countedDeep": 400,
    "uprobe:./app:main.countedLoad": 160,
    "syscall:getppid": 1180,
  });
  expect(result.stdout).toContain(" 99 20}");
  expectPatchedSite(result);
});

/** Counts every system call, and a runtime's busiest functions in a copy of libc. It must call `name` 2,000 times. */
async function expectRuntimeUnnoticed(box, command, name) {
  await shell(box, "cp $(cc -print-file-name=libc.so.6) .");
  const functions = [name, "malloc", "free", "pthread_mutex_lock"].map((symbol) => `uprobe:./libc.so.6:${symbol}`);
  box.env.LD_LIBRARY_PATH = box.dir;
  const { counts } = await compared(box, probes("syscall:*", ...functions), command);
  expect(counts).toMatchObject({ [`syscall:${name}`]: 2000, [functions[0]]: 2000 });
  for (const probe of functions) expect(counts[probe], probe).toBeGreaterThan(100);
}

cliTest("Node compiles and runs hot code", unprivileged, async (box) => {
  const script = `
    let sum = 0;
    for (let i = 0; i < 2_000_000; i++) {
      sum += String(i).length;
      if (i % 1000 === 0) fs.chmodSync(".", 0o755);
    }
    fs.promises.stat(".").then(() => console.log(sum + "\\ndone"));`;
  await expectRuntimeUnnoticed(box, [nodePath, "-e", script], "chmod");
});

cliTest("a JVM compiles and runs hot code", needing("java"), async (box) => {
  await expectRuntimeUnnoticed(box, await installJava(box), "chmod");
});

cliTest(
  "after a workload's own seccomp filter, nothing is injected and no denied call counts",
  unprivileged,
  async (box) => {
    install(box, "filters");
    install(box, "plugin", { as: "plugin.so" });
    const { told } = await expectUnnoticed(box, ["./app", "own"], {
      [COUNTED]: 1200,
      "uprobe:./plugin.so:plugged": 10,
      "syscall:getpgid": 2300,
      "syscall:getppid": 100,
    });
    expect(told.stops_before).toBeLessThan(FEW_STOPS);
  },
);

cliTest(
  "under a filter that hitctl inherits, sites are patched and no denied call counts",
  unprivileged,
  async (box) => {
    install(box, "filters");
    const flags = ["--wait-tree", ...probes(COUNTED, "syscall:getpgid")];
    const result = await tracedExactly(box, flags, ["./app", "filtered"], { around: ["./app", "around"] });
    expect(result.counts).toEqual({ [COUNTED]: 1100, "syscall:getpgid": 1100 });
    expectPatchedSite(result);
  },
);
