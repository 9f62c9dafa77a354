import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { cliTest } from "../support/index.js";

const valid = ["-e", "syscall:write", "-o", "trace"];

cliTest("record refuses bad arguments before it touches the tracer or the disk", async (box) => {
  const cases = [
    [["-o", "trace"], "USAGE", /-e/],
    [["-e", "syscall:write"], "USAGE", /-o/],
    [["-e", "ust:app:tick", "-o", "trace"], "UNSUPPORTED", /hitctl run --backend ust/],
    [[...valid, "--filter", "fd =="], "BAD_EXPRESSION", /./],
    [[...valid, "--context", "pid,vppidd"], "USAGE", /did you mean.*vppid/],
    [[...valid, "--context", "cpu"], "USAGE", /cpu_id/],
    [[...valid, "--context", "perf:cpu-clok"], "USAGE", /perf:cpu-clock/],
    [[...valid, "--buffer-size", "3M"], "USAGE", /2048k or 4096k/],
    [[...valid, "--buffer-count", "1"], "OUT_OF_RANGE", /2 to/],
    [[...valid, "--buffer-size", "512M"], "LIMIT_EXCEEDED", /--buffer-size/],
    [[...valid, "--duration", "1s", "--", "true"], "USAGE", /timeout/],
    [[...valid, "--pid", "1", "--", "true"], "USAGE", /--duration/],
    [[...valid, "--pid", 2 ** 31 - 1], "NO_SUCH_PROCESS", /with ps/],
  ];
  for (const [args, code, hint] of cases) {
    const expected = { status: 125, code, hint: expect.stringMatching(hint) };
    expect(await box.error(["record", ...args]), args.join(" ")).toMatchObject(expected);
  }
  expect(existsSync(box.path("trace"))).toBe(false);
});

cliTest("record refuses an output directory that is not empty, and leaves it alone", async (box) => {
  mkdirSync(box.path("trace"));
  writeFileSync(box.path("trace/metadata"), "earlier");
  expect(await box.error(["record", ...valid, "--", "touch", "ran"])).toMatchObject({ status: 125, code: "IN_USE" });
  expect(readFileSync(box.path("trace/metadata"), "utf8")).toBe("earlier");
  expect(existsSync(box.path("ran"))).toBe(false);
});
