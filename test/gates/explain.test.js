import { describe, expect, test } from "vitest";
import { mostGrown } from "../../src/features/gates/explain/growth.ts";
import { MAX_SAVED_SOURCES, ownFrames } from "../../src/features/gates/explain/sources.ts";
import { cliTest, kernelTest, workload } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { read, tally } from "./support.js";

/** Through a shell, so that the program is not one whose tables are loaded beforehand. */
const ledger = (...flags) => ["--", "sh", "-c", `true; ${workload("ledger", { flags })}; true`];

describe.each(["root", "an ordinary user"])("as %s", (user) => {
  const options = user === "root" ? { root: true } : { unprivileged: true };

  cliTest("a failure names the lines that grew, though a larger source has moved", options, async (box) => {
    await box.ok(["run", "--explain", "--save-baseline", "b.json", ...ledger()]);
    expectValid("baseline-file", JSON.parse(read(box, "b.json")));
    const compare = (...flags) =>
      box.run(["run", "--baseline", "b.json", "--explain", ...flags, ...ledger("-DREGRESSED")]);

    const { status, stdout, stderr } = await compare("--json", "--junit", "j.xml");
    const result = JSON.parse(stdout);
    expectValid("run", result);
    expect(status).toBe(123);
    expect(result.explanation).toMatchObject({
      exact: true,
      keys: [
        {
          key: { event: "syscall:write" },
          value: 100,
          callers: [{ source: "main (ledger.c:500)", comm: "ledger", value: 40 }],
          paths: [{ source: "rows.txt", value: 40, baseline: 1 }],
        },
        { key: { event: "syscall:fsync" }, callers: [{ source: "main (ledger.c:501)", value: 40, baseline: 0 }] },
      ],
    });
    expect(stderr).toContain("from main (ledger.c:501), in ledger: +40 syscall:fsync");
    expect(read(box, "j.xml")).toContain("\n+40 from main (ledger.c:501), in ledger\n+40 on rows.txt</failure>");
    if (user === "root") return;
    expect((await compare()).stderr).toMatch(/^syscall:fsync +40 +\+40 +from main \(ledger.c:501\)/m);
    expect((await compare("--format", "markdown")).stdout).toContain("| +40 | from main (ledger.c:501), in ledger |");
  });
});

cliTest("without saved sources a limit is explained by its largest, and a statistic by its sum", async (box) => {
  const explain = async (...flags) => {
    const { stdout } = await box.run(["run", "--explain", "--json", ...flags, ...ledger("-DREGRESSED")]);
    return JSON.parse(stdout).explanation.keys[0];
  };
  const byHits = await explain("--max", "syscall:write=10");
  expect(byHits.paths).toEqual([
    { source: "log.txt", value: 60 },
    { source: "rows.txt", value: 40 },
  ]);
  const bySum = await explain("-e", "syscall:write", "--stats", "count", "--max", "*=sum:1");
  expect(bySum).toMatchObject({ glob: "*", callers: [{ source: "main (ledger.c:500)", sum: 110 }, { sum: 60 }] });
});

kernelTest("durations are explained on the back end that measured them", async (box) => {
  const flags = ["-e", "syscall-exit:write", "--stats", "duration", "--max", "*=max:1ns", "--explain", "--json"];
  const { backend, explanation } = JSON.parse((await box.run(["run", ...flags, "--", workload("ledger")])).stdout);
  expect([backend, explanation.backend]).toEqual(["bpf", "bpf"]);
  const maxima = explanation.keys[0].callers.map(({ max }) => max);
  expect(maxima).toEqual(maxima.toSorted((a, b) => b - a));
});

cliTest("a gate that passes runs the command once, and one that cannot be explained keeps its verdict", async (box) => {
  const once = ["--", "sh", "-c", `echo ran; ${tally()} getppid=3`];
  expect((await box.ok(["run", "--max", "syscall:getppid=9", "--explain", ...once])).stdout).toBe("ran\n");
  const { status, stderr } = await box.run(["run", "--max", "perf:task-clock=1", "--explain", ...once]);
  expect([status, stderr]).toEqual([123, expect.stringContaining("cannot explain: perf: events have no callers")]);
});

test.each([
  [
    "a wrapper and its callers",
    1,
    ["write (write.c:26)", "put (io.c:3)", "save (a.c:9)", "__libc_start_main (x.c:1)"],
    [1, 2],
  ],
  ["a library with no lines", 1, ["pread64", "[libsqlite3.so.0+0x1]", "sqlite3_step", "load (a.c:7)", "_start"], [3]],
  [
    "Go",
    0,
    ["syscall.Syscall6 (asm.s:36)", "os.(*File).Sync (file.go:1)", "main.save (a.go:4)", "runtime.main (p.go:2)"],
    [2],
  ],
  ["Rust", 1, ["write", "<std::fs::File as std::io::Write>::write (fs.rs:1)", "app::save (main.rs:5)"], [2]],
  ["C++", 1, ["write", "for_each<F> (stl_algo.h:3787)", "flush (ostream:7)", "main (a.cpp:5)"], [3]],
  ["a stripped program", 1, ["write (write.c:26)", "[dash+0x10]", "__libc_start_main (x.c:1)"], [1]],
  ["a C function named like a Go package", 1, ["write", "log.constprop.0 (a.c:2)"], [1]],
])("the program's own frames: %s", (_, caller, stack, expected) => {
  expect(ownFrames(stack[caller], stack)).toEqual(expected.map((at) => stack[at]));
});

test("a source that a full list may have left out has no baseline, not 0", () => {
  const saved = Array.from({ length: MAX_SAVED_SOURCES }, (_, i) => ({ source: `f${i}`, value: 5n }));
  const now = [
    { source: "small", value: 5n },
    { source: "large", value: 80n },
  ];
  expect(mostGrown(now, [saved])).toEqual([{ source: "large", value: 80n, baseline: null }]);
});
