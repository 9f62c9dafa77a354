/** Sample files with no metadata, as tprof(8) writes them. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { percentageText } from "../../src/features/profiler/report/analysis.ts";
import { Progress } from "../../src/output/progress.ts";
import { checkout, cliTest } from "../support/index.js";
import { analyze, ksymsFile, sampleBytes, totals } from "./support.js";

const KERNEL = 0xffffffff80200000n;

const mixed = [
  { pc: KERNEL + 6n, kernel: true, pid: 10, lwp: 1, cpu: 0, times: 5 },
  { pc: KERNEL + 6n, kernel: true, pid: 10, lwp: 1, cpu: 1, times: 4, counter: 1 },
  { pc: KERNEL + 6n, kernel: true, pid: 10, lwp: 2, cpu: 1, times: 3 },
  { pc: KERNEL + 9n, kernel: true, pid: 0, lwp: 2, cpu: 1, times: 2 },
  { pc: 0x7f7ff7e01234n, pid: 10, lwp: 1, cpu: 0 },
];

cliTest("the table is tprof(8)'s, column for column", async (box) => {
  writeFileSync(box.path("tprof.out"), sampleBytes(mixed));
  const env = { HITCTL_KSYMS: await ksymsFile(box, [["x86_pause", KERNEL, 16]]) };
  expect((await box.ok(analyze("-CL", "tprof.out"), { env })).stdout).toBe(
    [
      "File: tprof.out",
      "Number of samples: 15",
      "",
      "percentage   nsamples event#00 event#01 pid    lwp    cpu  k address          symbol",
      "------------ -------- -------- -------- ------ ------ ---- - ---------------- ------",
      "  80.000000%       12        8        4     10      0    0 1 ffffffff80200006 x86_pause+0x6",
      "  13.333334%        2        2        0      0      0    0 1 ffffffff80200009 x86_pause+0x9",
      "   6.666667%        1        1        0     10      0    0 0 00007f7ff7e01234 <00007f7ff7e01234>",
      "",
    ].join("\n"),
  );
});

cliTest("each flag merges or selects as in tprof(8)", async (box) => {
  writeFileSync(box.path("p"), sampleBytes(mixed));
  const ksyms = await ksymsFile(box, [["x86_pause", KERNEL, 16]]);
  const expected = {
    "--limit=9": [15, 5, 4, 3, 2, 1],
    "-C": [15, 9, 3, 2, 1],
    "-L": [15, 7, 5, 2, 1],
    "-sP": [15, 5, 5, 4, 1],
    "-k": [14, 5, 4, 3, 2],
    "-Pp0": [2, 2],
    "-e1": [4, 4],
    "--limit=1": [15, 5],
  };
  for (const [flags, counts] of Object.entries(expected)) {
    const { samples, rows } = await box.json(analyze(flags, "--ksyms", ksyms, "p"));
    expect([flags, samples, ...rows.map((row) => row.samples)]).toEqual([flags, ...counts]);
  }
  expect(await box.json(analyze("-ksCLP", "--ksyms", ksyms, "p"))).toEqual({
    schema: 1,
    selection: "--kernel",
    backend: null,
    exact: true,
    caveats: [],
    file: "p",
    record_size: 24,
    events: [],
    samples: 14,
    rows: [
      {
        symbol: "x86_pause",
        samples: 14,
        percentage: 100,
        function: "x86_pause",
        object: "[kernel]",
        address: "0xffffffff80200000",
        pid: 0,
        lwp: 0,
        cpu: 0,
        kernel: true,
        event_samples: [10, 4],
      },
    ],
  });
});

cliTest("20-byte records are recognised, and kernel names follow tprof(8)'s rules", async (box) => {
  const offsets = [0x06, 0x10, 0x11, 0x100, 0x2fff, -1];
  const samples = offsets.map((offset, i) => ({
    pc: 0xc0396c30 + offset,
    kernel: true,
    pid: 321,
    lwp: 1,
    times: 60 - 6 * i,
  }));
  writeFileSync(box.path("p"), sampleBytes(samples, 20));
  const ksyms = await ksymsFile(box, [
    ["a_shorter_alias", 0xc0396c30, 8],
    ["lapic_gettick", 0xc0396c30, 16],
    ["z_later_alias", 0xc0396c30, 16],
    ["sizeless", 0xc0396d30, 0],
  ]);
  const report = await box.json(analyze("--ksyms", ksyms, "p"));
  expect(report.record_size).toBe(20);
  expect(totals(report)).toEqual([
    "lapic_gettick+0x6 60",
    "lapic_gettick+0x10 54",
    "<00000000c0396c41> 48",
    "sizeless 42",
    "sizeless+0x2eff 36",
    "<00000000c0396c2f> 30",
  ]);
});

test("percentages round as C's printf rounds a float", () => {
  const shares = [
    [1, 3],
    [11, 57],
    [1, 512],
    [3, 512],
    [1, 1],
  ];
  expect(shares.map((share) => percentageText(...share))).toEqual([
    "33.333336%",
    "19.298244%",
    "0.195312%",
    "0.585938%",
    "100.000000%",
  ]);
});

cliTest("the running kernel's names are not given to another kernel's addresses", async (box) => {
  writeFileSync(box.path("p"), sampleBytes([{ pc: 0xffffffff81200000n, kernel: true }]));
  const report = await box.json(analyze("p"));
  expect(totals(report)).toEqual(["<ffffffff81200000> 1"]);
  expect(report.caveats).toEqual([{ code: "symbols_unknown", message: expect.stringContaining("--ksyms") }]);
});

cliTest("a long file is read whole, through a pipe too, and a cut-off one with a warning", async (box) => {
  const samples = Array.from({ length: 50_000 }, (_, i) => ({
    pc: KERNEL + BigInt(i % 20_000),
    kernel: true,
    pid: 500,
  }));
  writeFileSync(box.path("p"), sampleBytes(samples).subarray(0, -4));
  const { stdout } = await box.sh("cat p | hitctl tprof analyze --json /dev/stdin");
  const report = JSON.parse(stdout);
  expect(report).toMatchObject({ samples: 49_999, record_size: 24, exact: false });
  expect(report.rows.map((row) => row.samples).join("")).toBe("3".repeat(9_999) + "2".repeat(10_001));
  expect((await box.ok(analyze("--limit", "0", "p"))).stderr).toMatch(
    /cut off inside a record.*20 bytes.*\[cut_short\]/,
  );
});

cliTest("an ambiguous record size is named, and a flag settles it", async (box) => {
  writeFileSync(box.path("p"), Buffer.alloc(120));
  expect(await box.error(analyze("p"))).toMatchObject({
    status: 1,
    code: "BAD_PROFILE",
    message: expect.stringContaining("ambiguous"),
    hint: expect.stringContaining("--record-size"),
  });
  expect((await box.json(analyze("--record-size", "20", "p"))).samples).toBe(6);
  expect((await box.json(analyze("--record-size", "24", "p"))).samples).toBe(5);
});

cliTest("an empty file has no samples, and anything else that is no profile is an error", async (box) => {
  writeFileSync(box.path("empty"), "");
  writeFileSync(box.path("text"), "These are not samples.\n".repeat(120));
  writeFileSync(
    box.path("counter"),
    sampleBytes([
      { pc: 0x401000n, pid: 77, times: 40 },
      { pc: 1n, counter: 32 },
    ]),
  );
  expect(await box.json(analyze("empty"))).toMatchObject({ samples: 0, rows: [], exact: true });
  const failures = [
    [["missing"], 1, "NO_SUCH_FILE"],
    [["text"], 1, "BAD_PROFILE"],
    [["counter"], 1, "BAD_PROFILE"],
    [["/dev/zero"], 1, "BAD_PROFILE"],
    [["--ksyms", "text", "empty"], 1, "BAD_BINARY"],
    [["--event", "cycles", "empty"], 2, "USAGE"],
  ];
  for (const [words, status, code] of failures)
    expect([words, await box.error(analyze(...words))]).toMatchObject([words, { status, code }]);
});

cliTest("analysis and demangling load no native code", async (box) => {
  writeFileSync(box.path("p"), sampleBytes([{ pc: KERNEL, kernel: true }]));
  const ksyms = await ksymsFile(box, [["_ZN2db5queryEi", KERNEL, 16]]);
  const words = ["--no-addons", join(checkout, "bin/hitctl.cjs"), ...analyze("--json", "--ksyms", ksyms, "p")];
  expect(totals(JSON.parse((await box.spawn(process.execPath, words).done).stdout))).toEqual(["db::query(int) 1"]);
});

test.each([
  [true, "\rwork 50%\r        \r"],
  [false, ""],
])("progress shows once the work is slow, and is wiped at its end (terminal: %s)", (isTerminal, expected) => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  let shown = "";
  const progress = new Progress({ isTerminal, write: (text) => (shown += text) }, "work");
  progress.update(0.1);
  vi.advanceTimersByTime(1000);
  progress.update(0.5);
  progress.update(0.51);
  progress.close();
  expect(shown).toBe(expected);
});
