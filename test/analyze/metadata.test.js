/** Profiles with hitctl's metadata beside them. */
import { appendFileSync, copyFileSync, readFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { HitctlError } from "../../src/common/errors.ts";
import { analysisReport } from "../../src/features/profiler/report/analysis.ts";
import { foldedStacks } from "../../src/output/stacks/folded.ts";
import { readKallsyms } from "../../src/symbols/kallsyms.ts";
import { analyzeProfile } from "../../src/features/profiler/analysis/analyze.ts";
import { LiveStore } from "../../src/backends/sampling/live-store.ts";
import { STACK_IDS } from "../../src/backends/sampling/metadata-format.ts";
import { cliTest, kernelTest, sandbox } from "../support/index.js";
import { compiled, functionsProgram, offsetsOf } from "../symbols/support.js";
import { analyze, recordProfile, sampleBytes, totals } from "./support.js";

const BASE = 0x555500000000;
const app = functionsProgram();

/** `analyze -sCLP`, in this process. */
async function analyzed(path, filter = {}) {
  const ignore = { cpu: true, lwp: true, pid: true, offset: true };
  const analysis = await analyzeProfile({ path, filter, ignore, wants: { rows: true, stacks: true } });
  const { rows, ...rest } = analysisReport(analysis, Infinity, String).json();
  const folded = [...foldedStacks(analysis.stacks)].map((line) => line.trimEnd());
  return { ...rest, rows: [...rows], folded: folded.sort() };
}

function simpleProfile(path, options) {
  recordProfile(
    path,
    ({ writer, load, sample }) => {
      const at = load(1, app, BASE);
      writer.note({ kind: "name", pid: 1, name: Buffer.from("app") });
      sample({ pc: at("plain"), callers: [at("main") + 9], times: 3 });
      writer.note({ kind: "fork", pid: 2, parent: 1 });
      sample({ pid: 2, pc: at("split") + 1, callers: [at("main") + 9] });
    },
    options,
  );
}

/** The map of a process id that no real process can have. */
function perfMapPath(pid) {
  const path = `/tmp/perf-${pid}.map`;
  onTestFinished(() => rmSync(path, { force: true }));
  return path;
}
const unusedPid = 2 ** 23 + process.pid;

cliTest("user code and events have their names in every format", async (box) => {
  simpleProfile(box.path("p"));
  const output = async (...flags) => (await box.ok(analyze(...flags, "p"))).stdout;
  expect(await output()).toMatch(/^event#00: cpu-clock\n[^]* 75\.000000% .* plain\n.* split\+0x1\n$/m);
  expect(await output("--format", "folded")).toBe("app;main;plain 3\napp;main;split 1\n");
  expect((await output("--format", "csv", "-s")).split("\n").slice(0, 2)).toEqual([
    "percentage,samples,cpu-clock,pid,lwp,cpu,kernel,address,symbol,object",
    `75,3,3,1,1,0,false,0x${(BASE + offsetsOf(app, "plain")[0]).toString(16)},plain,${app}`,
  ]);
});

test("an address is named by what was mapped at the moment of its sample", async () => {
  const path = sandbox().path("p");
  const cpp = compiled("names.cpp");
  recordProfile(path, ({ writer, load, sample }) => {
    const pc = load(1, app, BASE)("plain");
    writer.note({ kind: "fork", pid: 2, parent: 1 });
    sample({ pc, times: 6 });
    writer.note({ kind: "exec", pid: 1 });
    sample({ pc, times: 2 });
    load(1, cpp, pc - offsetsOf(cpp, "_ZN2db5queryEi")[0]);
    sample({ pc, times: 4 });
    sample({ pid: 2, pc });
    sample({ pid: 3, pc: load(3, app, 0x7f0000000000)("plain") });
    writer.note({ kind: "map", pid: 2, start: BigInt(pc), length: 1n, offset: 0n, path: "//anon" });
    sample({ pid: 2, pc });
    sample({ pid: 2, pc: pc + 1 });
  });
  const { rows } = await analyzed(path);
  expect(rows.map((row) => [row.function, row.samples])).toEqual([
    ["plain", 9],
    ["db::query(int)", 4],
    [null, 3],
  ]);
});

test.skipIf(process.arch !== "x64")(
  "PLT stubs are named, and a return address belongs to the function before it",
  async () => {
    const path = sandbox().path("p");
    recordProfile(path, ({ load, sample }) => {
      const at = load(1, app, BASE);
      sample({ pc: at("getenv@plt"), callers: [at("split"), BASE + 1, 12] });
    });
    expect((await analyzed(path)).folded).toEqual([
      expect.stringMatching(/^\[unknown\];\[functions\];(?!split;)[\w.]+;getenv@plt 1$/),
    ]);
  },
);

test.each(["sha1", "none"])(
  "only saved names outlast a program's rebuild or removal (build id %s)",
  async (buildId) => {
    const box = sandbox();
    copyFileSync(functionsProgram(`-Wl,--build-id=${buildId}`), box.path("app"));
    const script = ({ load, sample }) => sample({ pc: load(1, box.path("app"), BASE)("plain") });
    recordProfile(box.path("saved"), script);
    recordProfile(box.path("p"), script);
    // The first release saved none.
    writeFileSync(box.path("p.meta"), readFileSync(box.path("p.meta"), "utf8").replace(/^{"type":"names".*\n/gm, ""));
    expect(totals(await analyzed(box.path("p")))).toEqual(["plain 1"]);
    for (const [change, reason] of [
      [() => copyFileSync(compiled("names.cpp"), box.path("app")), "has changed"],
      [() => rmSync(box.path("app")), "is gone"],
    ]) {
      change();
      expect(await analyzed(box.path("saved"))).toMatchObject({ rows: [{ function: "plain" }], caveats: [] });
      expect(await analyzed(box.path("p"))).toMatchObject({
        rows: [{ function: null, object: box.path("app") }],
        caveats: [{ code: "symbols_unknown", message: expect.stringContaining(reason) }],
      });
    }
  },
);

test("JIT code is named from a perf map, which need not outlast the recording", async () => {
  const path = sandbox().path("p");
  const map = perfMapPath(unusedPid);
  writeFileSync(map, "1000 20 old\nnot a line\n0x1000 0x10 JS:*hot a;b\x1b[31m.js\n");
  recordProfile(path, ({ sample }) => [0x100f, 0x1010].forEach((pc) => sample({ pid: unusedPid, pc })));
  rmSync(map);
  expect((await analyzed(path)).folded).toEqual(["JS:*hot a\\x3bb\\x1b[31m.js_[j] 1", "[unknown] 1"]);
});

test("the live store names mapped and JIT code, but follows no link in /tmp", () => {
  const target = sandbox().path("map");
  writeFileSync(target, "1000 10 jitted\n");
  copyFileSync(target, perfMapPath(unusedPid));
  symlinkSync(target, perfMapPath(unusedPid + 2 ** 23));
  const live = new LiveStore({ backend: "perf", recordSize: 24 });
  live.note({ kind: "map", pid: unusedPid, start: BigInt(BASE), length: 0x10000n, offset: 0n, path: Buffer.from(app) });
  const otherPid = unusedPid + 2 ** 23;
  const plain = { pid: unusedPid, pc: BASE + offsetsOf(app, "plain")[0] };
  live.add(sampleBytes([plain, { pid: unusedPid, pc: 0x1001 }, { pid: otherPid, pc: 0x1001 }]));
  expect(live.take().map(({ symbol }) => symbol)).toEqual(["plain", "jitted", `<PID:${otherPid}>`]);
});

kernelTest("kernel names are saved with a finished profile, and otherwise need the same boot", async (box) => {
  const functions = readKallsyms();
  const addressOf = (wanted) => functions.find(({ name }) => name === wanted).address + 8n;
  const stackAfter = async (restart, finish) => {
    recordProfile(
      box.path("p"),
      ({ load, sample }) => {
        const callers = [addressOf("ksys_read"), load(1, app, BASE)("plain")];
        sample({ pc: addressOf("vfs_read"), kernel: true, callers, kernelCallers: 1 });
      },
      { finish },
    );
    if (restart)
      writeFileSync(box.path("p.meta"), readFileSync(box.path("p.meta"), "utf8").replace('"boot_id":"', "$&x"));
    return (await analyzed(box.path("p"))).folded[0];
  };
  expect(await stackAfter(true, true)).toBe("plain;ksys_read_[k];vfs_read_[k] 1");
  expect(await stackAfter(false, false)).toBe("plain;ksys_read_[k];vfs_read_[k] 1");
  expect(await stackAfter(true, false)).toBe("plain;[kernel]_[k];[kernel]_[k] 1");
});

test("stacks of different events stay apart, and one event can be selected", async () => {
  const path = sandbox().path("p");
  const script = ({ load, sample }) =>
    [0, 1, 1].forEach((counter) => sample({ pc: load(1, app, BASE)("plain"), counter }));
  recordProfile(path, script, { events: ["cycles", "page-faults"], stacks: false });
  expect(await analyzed(path)).toMatchObject({
    rows: [{ event_samples: [1, 2] }],
    folded: ["cycles;plain 1", "page-faults;plain 2"],
  });
  expect((await analyzed(path, { event: "page-faults" })).folded).toEqual(["plain 2"]);
  await expect(analyzed(path, { event: "2" })).rejects.toMatchObject({ code: "USAGE" });
});

test("samples keep their stacks when stack ids are used again", async () => {
  const path = sandbox().path("p");
  recordProfile(path, ({ load, sample }) => {
    const [pc, main, split] = ["plain", "main", "split"].map(load(1, app, BASE));
    for (let i = 0; i < STACK_IDS + 5; i++) sample({ pc, callers: [(i < STACK_IDS ? main : split) + 1, i + 1] });
  });
  expect((await analyzed(path)).folded).toEqual([`[unknown];main;plain ${STACK_IDS}`, "[unknown];split;plain 5"]);
});

test("the recorder's caveats are repeated, and a cut in either file is one more", async () => {
  const path = sandbox().path("p");
  const lost = { code: "records_lost", message: "7 samples were lost" };
  simpleProfile(path, { caveats: [lost] });
  expect(await analyzed(path)).toMatchObject({ exact: false, samples: 4, caveats: [lost] });

  simpleProfile(path);
  truncateSync(path, 2 * 24);
  expect(await analyzed(path)).toMatchObject({
    exact: false,
    samples: 2,
    caveats: [{ code: "cut_short", message: expect.stringContaining("2 of the 4") }],
  });

  simpleProfile(path);
  const whole = readFileSync(`${path}.meta`);
  for (let length = whole.indexOf("\n") + 1; length < whole.length; length += 23) {
    writeFileSync(`${path}.meta`, whole.subarray(0, length));
    expect(await analyzed(path)).toMatchObject({ exact: false, samples: 4 });
  }
});

test("metadata of another profile is not used, of a later format is refused, and unknown records are passed over", async () => {
  const path = sandbox().path("p");
  simpleProfile(path);
  appendFileSync(`${path}.meta`, '{"type":"later"}\n');
  expect(await analyzed(path)).toMatchObject({ caveats: [], samples: 4 });
  writeFileSync(path, sampleBytes([{ pc: BASE + offsetsOf(app, "main")[0] }]));
  expect(await analyzed(path)).toMatchObject({
    rows: [{ function: null }],
    caveats: [{ message: expect.stringContaining("another profile") }],
  });
  writeFileSync(`${path}.meta`, '{"type":"hitctl-profile","version":2}\n');
  await expect(analyzed(path)).rejects.toMatchObject({ code: "NEWER_FORMAT" });
});

test("no damage to the metadata loses a sample", async () => {
  const path = sandbox().path("p");
  simpleProfile(path);
  const text = readFileSync(`${path}.meta`, "utf8");
  const values = [...text.matchAll(/(?<=[:[])(?:"[^"]*"|\w+)/g)];
  const replacement = fc.oneof(
    fc.json({ maxDepth: 1 }),
    fc.constantFrom("-1", "1e99", "null", '"ffffffffffffffff"', '"\\u0000"', '"/dev/zero"', "\n"),
  );
  const keepsSamples = fc.asyncProperty(fc.constantFrom(...values), replacement, async ({ 0: old, index }, value) => {
    writeFileSync(`${path}.meta`, text.slice(0, index) + value + text.slice(index + old.length));
    const result = await analyzed(path).catch((error) => error);
    if (result instanceof HitctlError) expect(result.code).toBe("NEWER_FORMAT");
    else expect(result).toMatchObject({ samples: 4 });
  });
  await fc.assert(keepsSamples, { seed: 5, numRuns: Number(process.env.HITCTL_TEST_FUZZ_RUNS ?? 150) });
});
