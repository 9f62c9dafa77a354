/** The formats of counts that are keyed by a stack. */
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { plainColumns } from "../../src/output/columns.ts";
import { table } from "../../src/output/report.ts";
import { terminalTable } from "../../src/output/terminal.ts";
import { Chalk } from "chalk";
import { perfTest } from "../profiler/support.js";
import { cliTest } from "../support/index.js";
import { getppid, lineOf, ownFrames, shell, stacks, unfolded } from "./support.js";

const run = (...flags) => ["run", ...getppid, ...flags, "--", stacks()];

cliTest("folded lines have the other keys outermost, and the sum of each stack", async (box) => {
  const { stdout } = await box.ok(run("--by", "ustack,comm", "--sum", "2", "--format", "folded"));
  expect(unfolded(stdout).map(({ frames, value }) => [ownFrames(frames), frames.at(-1), value])).toEqual([
    ["seventy < main < _start", "stacks", 140],
    ["thirty < main < _start", "stacks", 60],
  ]);
});

cliTest("go tool pprof reads counts, with their lines and tags", { programs: ["go"] }, async (box) => {
  await box.ok(run("--by", "comm,ustack", "--lines", "--format", "pprof", "-o", "counts.pb.gz"));
  const top = await shell(box, "go tool pprof -top -cum -lines counts.pb.gz && go tool pprof -tags counts.pb.gz");
  expect(top).toMatch(new RegExp(` 70 +70.00% +seventy ${lineOf("SEVENTY")}`));
  expect(top).toMatch(/comm: Total 100\S*\s+100\S* +\( *100%\): stacks/);
});

perfTest("go tool pprof reads a profile, in time and in samples", { programs: ["go"] }, async (box) => {
  await box.ok(["tprof", "monitor", "-e", "cpu-clock:u", "-F", 1000, "-g", "-o", "p", "--", stacks(), "deep", 0], {
    env: { STACKS_SPIN: "50000000" },
  });
  const { samples } = await box.json(["tprof", "analyze", "p"]);
  const script = "hitctl tprof analyze --format pprof p > p.pb.gz && go tool pprof -top -unit ms p.pb.gz";
  expect(await shell(box, script)).toMatch(new RegExp(`Type: cpu[^]* of ${samples}ms total[^]*% +mark\n`));
});

cliTest("a flame graph takes the place of the table, and other formats are still printed", async (box) => {
  const alone = await box.ok(run("--by", "ustack", "--flamegraph", "page.html"));
  expect(alone.stderr).toContain("wrote a flame graph of total 100 in 2 rows");
  expect(alone.stderr).not.toContain("seventy");
  expect(readFileSync(box.path("page.html"), "utf8")).toMatch(/"samples":100,"nouns":\["hit","hits"\].*"seventy"/);
  expect((await box.json(run("--by", "caller", "--flamegraph", "page.html"))).total).toBe(100);
});

cliTest("a format for stacks is refused before the command runs, if it cannot be written", async (box) => {
  for (const [flags, message] of [
    [["--format", "folded"], "needs counts that are keyed by a stack"],
    [["--by", "ustack", "--flamegraph", "missing/page.html"], "missing/page.html"],
    [["--by", "ustack", "--flamegraph", "same", "-o", "same"], "would replace same"],
  ]) {
    const { status, stderr } = await box.run(["run", ...flags, "--", "echo", "ran"]);
    expect([status, stderr.includes("ran\n")]).toEqual([125, false]);
    expect(stderr).toContain(message);
  }
});

cliTest("a baseline keeps stacks and their lines, and a limit picks by a frame", async (box) => {
  await box.ok(run("--by", "ustack", "--lines", "--save-baseline", "b.json"));
  await box.ok(["run", "--baseline", "b.json", "--max", "*;thirty *=30", "--", stacks()]);
  expect((await box.run(["run", "--baseline", "b.json", "--", stacks(), "deep", 0])).status).toBe(123);
});

const frames = table(
  [
    [["a\x1b[31m", "a function with a very long name (file.c:12)"], 70],
    [[], 3],
  ],
  [
    { title: "ustack", value: ([stack]) => stack },
    { title: "value", kind: "count", value: ([, value]) => value },
  ],
);

test("a table has a line for each frame, which stays text and keeps its place when it is cut", () => {
  expect(
    [...plainColumns(frames)]
      .join("")
      .split(/^/m)
      .map((line) => line.replace(/ {2,}/g, "|")),
  ).toEqual(["USTACK|VALUE\n", "a\\x1b[31m|70\n", "a function with a very long name (file.c:12)\n", "\n", "-|3\n"]);
  expect([...terminalTable(frames, 36, new Chalk({ level: 0 }))][2]).toBe("a function wit…me (file.c:12)\n");
});
