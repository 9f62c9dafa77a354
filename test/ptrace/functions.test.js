/** Functions and markers on the ptrace back end, against counts that the workloads are known to make. */
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { cliTest, hitctlPath, jsonLines, until } from "../support/index.js";
import {
  FEW_STOPS,
  install,
  installGo,
  modes,
  probes,
  PTRACE,
  readReport,
  traced,
  tracedExactly,
  unprivileged,
} from "./support.js";

const COUNTED = "uprobe:./app:counted";
const countsOf = async (box, flags, ...words) => (await tracedExactly(box, flags, ["./app", ...words])).counts;

const prologues = [
  ...["rip_load", "rip_immediate", "short_branch", "jrcxz", "call", "indirect_call", "jump", "tiny", "padded"],
  ...["loop", "switch", "shared_tail", "endbr", "registers"],
];

for (const [mode, flags] of modes) {
  for (const [subject, scenario, calls] of [
    ["threads", "threads", 800],
    ["forked children", "forks", 81],
    ["children of vfork, before and after their exec", "vforks", 55],
    ["a thread that execs", "exec_in_thread", 127],
  ]) {
    cliTest(`${mode}: calls are counted in ${subject}`, unprivileged, async (box) => {
      install(box, "tree");
      expect(await countsOf(box, [...flags, ...probes(COUNTED)], scenario)).toEqual({ [COUNTED]: calls });
    });
  }

  cliTest(`${mode}: a library is probed each time it is loaded, before its constructor`, unprivileged, async (box) => {
    install(box, "loader");
    install(box, "plugin", { as: "plugin.so" });
    const probe = "uprobe:./plugin.so:plugged";
    expect(await countsOf(box, [...flags, ...probes(probe)], "reloads")).toEqual({ [probe]: 300 });
  });

  cliTest(`${mode}: functions with awkward first instructions work, and count once`, unprivileged, async (box) => {
    install(box, "prologues");
    expect(await countsOf(box, [...flags, ...probes("uprobe:./app:odd_*")], "all")).toEqual(
      Object.fromEntries(prologues.map((name) => [`uprobe:./app:odd_${name}`, 100])),
    );
  });

  cliTest(`${mode}: semaphores are raised in a program and in a library that it loads`, unprivileged, async (box) => {
    install(box, "loader");
    install(box, "plugin", { as: "plugin.so" });
    const expected = { "usdt:./app:app:step": 35, "usdt:./plugin.so:plugin:step": 20 };
    expect(await countsOf(box, [...flags, ...probes(...Object.keys(expected))], "markers")).toEqual(expected);
  });

  cliTest(`${mode}: a descendant that outlives the command gets its code back`, unprivileged, async (box) => {
    install(box, "tree");
    const survive = async (...prefix) => {
      // The shell keeps stdin open for the survivor after the command has gone.
      const child = box.spawn("sh", ["-c", '"$@"; echo ended; exec sleep 60', "sh", ...prefix, "./app", "survivor"]);
      const [, pid] = await until(() => /left (\d+)\ndone\nended/.exec(child.output.stdout));
      expect(readFileSync(`/proc/${pid}/status`, "utf8")).toMatch(/^TracerPid:\s0$/m);
      child.stdin.write("x");
      return (await until(() => /survivor's code:(.*)\ndone/.exec(child.output.stdout)))[1];
    };
    const hitctl = [hitctlPath, ...PTRACE, "--json", "-o", "report.json", ...flags, ...probes(COUNTED), "--"];
    expect(await survive(...hitctl)).toBe(await survive());
    expect(readReport(box)).toMatchObject({ total: 50, exact: false, caveats: [{ code: "descendants_running" }] });
  });
}

cliTest("a Go function counts once, though its stack grows", { ...unprivileged, programs: ["go"] }, async (box) => {
  await installGo(box);
  for (const [mode, flags] of modes) {
    expect(await countsOf(box, [...flags, ...probes("uprobe:./app:main.counted*")], 50), mode).toEqual({
      "uprobe:./app:main.counted": 200,
      "uprobe:./app:main.countedDeep": 400,
      "uprobe:./app:main.countedLoad": 160,
    });
  }
});

cliTest("a call stops the workload only where it is not patched", unprivileged, async (box) => {
  install(box, "tree");
  const stops = {};
  for (const [mode, flags] of modes) {
    const { counts, told } = await tracedExactly(box, [...flags, ...probes(COUNTED)], ["./app", "hot"]);
    expect(counts).toEqual({ [COUNTED]: 1100 });
    stops[mode] = told.stops;
  }
  expect(stops.patched).toBeLessThan(FEW_STOPS);
  expect(stops["with a filter"]).toBeGreaterThan(900);
  expect(stops["--no-patch"]).toBeGreaterThan(900);
});

cliTest("no call is lost when threads and processes share a counter", unprivileged, async (box) => {
  install(box, "tree");
  expect(await countsOf(box, probes(COUNTED), "contention")).toEqual({ [COUNTED]: 4_000_000 });
});

cliTest("auto counts functions without root, in a program that a script starts", unprivileged, async (box) => {
  install(box, "tree");
  const report = await box.json(["run", ...probes(COUNTED), "--", "sh", "-c", "./app seven; ./app forks"]);
  expect(report).toMatchObject({ backend: "ptrace", exact: true, total: 88 });
});

cliTest("a 32-bit program is counted, with its arguments", unprivileged, async (box) => {
  install(box, "tree", { flags: ["-m32"] });
  expect(await countsOf(box, probes(COUNTED), "vforks")).toEqual({ [COUNTED]: 55 });
  expect(await countsOf(box, [...probes(COUNTED), "--by", "arg0 < 100"], "threads")).toEqual({ 0: 400, 1: 400 });
});

cliTest("arguments serve as keys, in filters and in sums", unprivileged, async (box) => {
  install(box, "values");
  const six = probes("uprobe:./app:six");
  expect(await countsOf(box, [...six, "--by", "arg0,str(arg1),arg2,arg3,arg4,arg5"], "callers")).toEqual({
    [`-1,one,3,4,5,${2 ** 40}`]: 3,
    "2,two,30,40,50,60": 5,
  });
  expect(await countsOf(box, [...six, "--filter", "arg0 > 0", "--sum", "arg5"], "callers")).toEqual({
    "uprobe:./app:six": 300,
  });
});

cliTest("a marker has its arguments", unprivileged, async (box) => {
  install(box, "loader");
  install(box, "plugin", { as: "plugin.so" });
  const flags = [...probes("usdt:./app:app:step"), "--filter", "arg0 < 5", "--by", "str(arg1)"];
  expect(await countsOf(box, flags, "markers")).toEqual({ even: 6, odd: 4 });
});

cliTest("caller is the function that made the call", unprivileged, async (box) => {
  install(box, "values");
  expect(await countsOf(box, [...probes("uprobe:./app:six"), "--by", "caller"], "callers")).toEqual({
    from_one: 3,
    from_two: 5,
  });
});

cliTest(
  "a return has its result and its own entry, after tail calls, recursion and longjmp",
  unprivileged,
  async (box) => {
    install(box, "values");
    const names = ["doubled", "by_tail_call", "recursive", "maybe_escapes"].map((name) => `uretprobe:./app:${name}`);
    expect(await countsOf(box, [...probes(...names), "--by", "event,arg0,ret"], "returns")).toEqual({
      "uretprobe:./app:doubled,1,2": 3,
      "uretprobe:./app:doubled,101,202": 4,
      "uretprobe:./app:by_tail_call,1,202": 4,
      "uretprobe:./app:recursive,0,0": 1,
      "uretprobe:./app:recursive,1,10": 1,
      "uretprobe:./app:recursive,2,20": 1,
      "uretprobe:./app:maybe_escapes,0,9": 1,
    });
  },
);

cliTest("entries and returns of the same functions are counted by name in one run", unprivileged, async (box) => {
  install(box, "values");
  const expected = {
    "uprobe:./app:doubled": 7,
    "uretprobe:./app:doubled": 7,
    "uprobe:./app:by_tail_call": 4,
    "uretprobe:./app:by_tail_call": 4,
    "uprobe:./app:maybe_escapes": 2,
    "uretprobe:./app:maybe_escapes": 1,
  };
  expect(await countsOf(box, probes(...Object.keys(expected)), "returns")).toEqual(expected);
});

cliTest("a duration covers the sleep within the call", unprivileged, async (box) => {
  install(box, "values");
  const flags = [...probes("uretprobe:./app:naps"), "--by", "duration >= 20ms && duration < 1h"];
  const { status, counts, caveats } = await traced(box, flags, ["./app", "returns"]);
  expect([status, counts, caveats]).toEqual([0, { 1: 2 }, ["stops_included"]]);
});

cliTest("--zeros lists a function that is never called, and --max gates on a count", unprivileged, async (box) => {
  install(box, "tree");
  expect(await countsOf(box, [...probes(`${COUNTED}*`), "--zeros"], "seven")).toEqual({
    [COUNTED]: 7,
    [`${COUNTED}_never`]: 0,
  });
  const status = async (limit) =>
    (await traced(box, [...probes(COUNTED), "--max", `${COUNTED}=${limit}`], ["./app", "seven"])).status;
  expect([await status(7), await status(6)]).toEqual([0, 123]);
});

cliTest("a probed file that the command never runs is pointed out", unprivileged, async (box) => {
  install(box, "tree");
  expect((await traced(box, probes(COUNTED), ["true"])).report).toMatchObject({
    total: 0,
    exact: true,
    caveats: [{ code: "file_unused" }],
  });
});

cliTest("trace gives each call and return in order", unprivileged, async (box) => {
  install(box, "values");
  const flags = [...probes("uprobe:./app:recursive", "uretprobe:./app:recursive"), "--capture", "event,arg0"];
  const { stdout } = await box.ok(["trace", "--backend", "ptrace", "--json", ...flags, "--", "./app", "returns"]);
  const hits = jsonLines(stdout).filter(({ type }) => type === "hit");
  expect(hits.map(({ captures }) => `${captures.event.split(":")[0]} ${captures.arg0}`)).toEqual([
    ...["uprobe 2", "uprobe 1", "uprobe 0"],
    ...["uretprobe 0", "uretprobe 1", "uretprobe 2"],
  ]);
});

cliTest("with no -e, a limit on functions is the probe", unprivileged, async (box) => {
  install(box, "edges");
  const gated = async (...flags) => {
    const { status, stdout } = await box.run(["run", "--json", ...flags, "--", "./app", "hot_loop"]);
    const events = JSON.parse(stdout).rows.map(({ key }) => key.event);
    return [status, events[0], events.some((event) => event.startsWith("syscall:"))];
  };
  expect(await gated("--max", "uprobe:./app:loop*=1100")).toEqual([0, "uprobe:./app:looping", false]);
  expect(await gated("--max", "uprobe:./app:loop*=1099", "--max", "*=1M")).toEqual([
    123,
    "uprobe:./app:looping",
    false,
  ]);
  expect(await gated("--max", "uprobe:./app:loop*=1100", "--max", "syscall:fsync=0")).toEqual([
    0,
    "uprobe:./app:looping",
    true,
  ]);
});
