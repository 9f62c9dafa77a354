import { Chalk } from "chalk";
import fc from "fast-check";
import stringWidth from "string-width";
import { expect, test } from "vitest";
import { table } from "../../src/output/report.ts";
import { groupDigits, terminalTable } from "../../src/output/terminal.ts";
import { cliTest, kernelTest, onDemand } from "../support/index.js";
import { onTerminal } from "./support.js";

const render = (rows, columns, width) =>
  [...terminalTable(table(rows, columns), width, new Chalk({ level: 0 }))].join("");

test("any table fits its terminal, with every count whole", () => {
  const text = fc.string({
    unit: fc.constantFrom("a", "/", " ", "日", "😀", "\x1b", "e\u0301"),
    maxLength: 150,
    size: "max",
  });
  const data = {
    text,
    prose: text,
    count: fc.bigInt(-(2n ** 63n), 2n ** 63n),
    bar: fc.double({ min: 0, max: 1, noNaN: true }),
  };
  const tables = fc
    .array(fc.record({ title: text, kind: fc.constantFrom(...Object.keys(data)) }), { minLength: 1, maxLength: 10 })
    .chain((headings) =>
      fc.tuple(
        fc.constant(headings),
        fc.array(fc.tuple(...headings.map(({ kind }) => data[kind])), { minLength: 1, maxLength: 3 }),
      ),
    );
  const fits = fc.property(tables, fc.integer({ min: 60, max: 140 }), ([headings, rows], width) => {
    const shown = render(
      rows,
      headings.map((heading, i) => ({ ...heading, value: (row) => row[i] })),
      width,
    );
    expect(shown.split("\n").filter((line) => stringWidth(line) > width)).toEqual([]);
    for (const count of rows.flat().filter((datum) => typeof datum === "bigint"))
      expect(shown).toContain(groupDigits(count));
  });
  fc.assert(fits, { seed: 1, numRuns: 300 });
});

test("text is cut in the middle and says so, and prose is wrapped", () => {
  const columns = (kind) => [
    { title: "what", kind, value: () => "the quick brown fox jumps over the lazy dog by the river bank today" },
    { title: "value", kind: "count", value: () => 1234567n },
  ];
  expect(render([0], columns("text"), 50).split("\n").slice(1)).toEqual([
    "the quick brown fox…he river bank today  1,234,567",
    "… marks text that was cut; --json gives it whole",
    "",
  ]);
  expect(render([0], columns("prose"), 50).split("\n").slice(1)).toEqual([
    "the quick brown fox jumps over the lazy  1,234,567",
    "dog by the river bank today",
    "",
  ]);
});

test("an address and a name stay whole", () => {
  const cells = {
    text: "0xffffffff81000000",
    name: "a-counter-with-a-long-name",
    prose: "some words ".repeat(9).trim(),
  };
  const columns = Object.entries(cells).map(([kind, cell]) => ({ title: kind, kind, value: () => cell }));
  expect(render([0], columns, 60)).toContain(`${cells.text}  ${cells.name}  some words\n`);
});

/** What the terminal shows, but for messages, which are left for it to wrap. */
async function tableLines(box, line) {
  const { status, screen } = await onTerminal(box, "ttt", ["sh", "-c", line]).ended();
  expect([0, 123], screen).toContain(status);
  const lines = screen.split("\n").filter((each) => !each.startsWith("hitctl: "));
  expect(
    lines.filter((each) => stringWidth(each) > 80),
    line,
  ).toEqual([]);
  return lines.join("\n");
}

cliTest("a long key is cut at a terminal, where its value stays in view, and is whole in a pipe", async (box) => {
  const path = `/missing/${"directory/".repeat(20)}名前.log`;
  const run = `hitctl run -e 'syscall:*access*' --filter 'filename == "*.log"' --by filename,comm`;
  const command = `-- sh -c 'test -r ${path}; test -r ${path}; :'`;
  expect(await tableLines(box, `${run} ${command}`)).toMatch(/^\/missing\/dir\S+…\S+名前\.log +sh +2$/m);
  await box.sh(`${run} --save-baseline b.json -- true`);
  expect(await tableLines(box, `${run} --baseline b.json --max '${path},sh=1' ${command}`)).toMatch(
    /^FAIL .*log,sh +appeared +0 +2 /m,
  );
  expect((await onTerminal(box, "ttp", ["sh", "-c", `${run} ${command}`]).ended()).stderr).toContain(`${path}  sh`);
});

kernelTest("every command's table fits 80 columns", async (box) => {
  const { pid } = await onDemand(box);
  const name = "n".repeat(64);
  const rule = `-e 'sched:sched_process_*' --filter '${Array(12).fill("cpu != 99").join(" && ")}' --pid ${pid}`;
  const set = await box.sh(`hitctl counter create ${name} ${rule} && hitctl notifier add ${name} ${rule} &&
    hitctl tprof monitor -e cpu-clock -e page-faults -- ls -lR /usr/include`);
  expect(set.status, set.stderr).toBe(0);
  const lines = [
    "doctor",
    "version",
    "list 'sched:*'",
    "abi show",
    "counter list",
    `counter show ${name}`,
    `counter read ${name} --zeros`,
    `counter watch ${name} --zeros --count 1`,
    "notifier list",
    "export --format table --zeros",
    "tprof analyze tprof.out",
    "tprof list",
    "run -e syscall:mmap --by 'event,comm,addr,log2(len),prot,flags,fd,off' --repeat 2 -- true",
    "tprof count -e page-faults -e context-switches -e cpu-migrations -e minor-faults -e major-faults -e cpu-clock -- true",
  ];
  for (const line of lines) expect(await tableLines(box, `hitctl ${line}`), line).toMatch(/\d/);
});

cliTest("what hitctl writes after a workload starts on a line of its own", async (box) => {
  const unfinished = ["--", "printf", "working..."];
  const { screen } = await onTerminal(box, "ttt", ["hitctl", "run", "-e", "syscall:write", ...unfinished]).ended();
  expect(screen).toContain("working...\n┌");
  const gated = await box.run(["run", "--json", "-e", "syscall:write", "--max", "*=0", ...unfinished]);
  expect(gated.stderr).toContain("working...\nhitctl: gate failed");
  for (const kinds of ["ppp", "pff", "tpt"]) {
    const failing = ["hitctl", "run", "--json", "-e", "ust:absent:event", ...unfinished];
    const { status, stderr } = await onTerminal(box, kinds, failing).ended();
    const [before, error, rest] = stderr.split("\n");
    expect([status, before, JSON.parse(error).error.code, rest]).toEqual([125, "working...", "NO_SUCH_PROBE", ""]);
  }
});
