import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { HitctlError } from "../../src/common/errors.ts";
import { checkInteger, checkValue } from "../../src/query/expression/check.ts";
import { evaluateValue } from "../../src/query/expression/evaluate.ts";
import { parseExpression, splitExpressions } from "../../src/query/expression/parse.ts";
import { parseProbe } from "../../src/query/probe.ts";
import { syscallEvents } from "../../src/query/syscall-events.ts";

const eventNamed = (probe) => syscallEvents(parseProbe(probe), "x64")[0];
const [openat, write, kill] = ["syscall-exit:openat", "syscall:write", "syscall:kill"].map(eventNamed);

function valueOf(source, fields = {}, event = openat) {
  return evaluateValue(checkValue(parseExpression(source), event), {
    integerField: ({ name }) => fields[name] ?? null,
    stringField: ({ name }) => (name in fields ? Buffer.from(fields[name]) : null),
    context: (name) => ({ pid: 7n, cpu: 1n })[name],
    comm: () => Buffer.from("nginx"),
  });
}

function errorOf(source, event = write) {
  try {
    checkInteger(parseExpression(source), event);
  } catch (error) {
    return error;
  }
  throw new Error(`${source} was accepted`);
}

test.each([
  ["flags & 64 != 0", { flags: 66n }, 1n],
  ["1 || 0 && 0", {}, 1n],
  ["mode == 0644 && mode == 0x1a4 && 1_000 == 1000", { mode: 420n }, 1n],
  ["-1 < 18446744073709551615", {}, 1n],
  ["errno", { ret: -2n }, "ENOENT"],
  ["errno", { ret: -4096n }, 0n],
  ['errno == ENOENT && errno == "ENOENT" && errno == 2', { ret: -2n }, 1n],
  ["log2(ret)", { ret: 4097n }, 12n],
  ["log2(ret)", { ret: 0n }, 0n],
  ["log2(ret)", { ret: -9n }, -1n],
  ['procname == "ngin*" && $ctx.pid == 7 && $ctx.cpu_id == 1', {}, 1n],
  ['event == "*:open??"', {}, 1n],
  ['filename == "a\\*"', { filename: "ab" }, 0n],
  ['filename == "a\\*\\xff"', { filename: Buffer.of(0x61, 0x2a, 0xff) }, 1n],
  ['filename == ""', {}, null],
  ['filename == "x" && flags == 1', { flags: 0n }, 0n],
  ['filename == "x" || flags == 1', { flags: 1n }, 1n],
  ['filename == "a*"', { filename: "a".repeat(300) }, 1n],
  ['filename == "*a"', { filename: "a".repeat(300) }, null],
])("%s with %o is %s", (source, fields, expected) => expect(valueOf(source, fields)).toBe(expected));

test("a bare context name is the context, and args.NAME the field", () => {
  expect([valueOf("pid", { pid: 99n }, kill), valueOf("args.pid", { pid: 99n }, kill)]).toEqual([7n, 99n]);
});

test("a negative number equals an unsigned field with the same bits", () => {
  expect(valueOf("fd == -1", { fd: 4294967295n }, write)).toBe(1n);
});

test("lists split at commas outside strings", () => {
  expect(splitExpressions('comm, log2(count) ,comm == "a,b"')).toEqual(["comm", "log2(count)", 'comm == "a,b"']);
});

describe("mistakes", () => {
  test("an unknown field gets a caret, its event and the fields that exist", () => {
    const { code, message, excerpt, hint } = errorOf("fd == 3 && cuont > 1");
    expect([code, message]).toEqual(["BAD_EXPRESSION", "syscall:write has no field 'cuont'"]);
    expect(excerpt).toBe("fd == 3 && cuont > 1\n           ^^^^^");
    expect(hint).toMatch(/did you mean count\? its fields are fd, buf, count/);
  });

  test.each([
    ["fd = 3", "write == to compare"],
    ["ret < 0", "syscall-exit"],
    ["comm == dd", 'comm == "dd"'],
    ['fd == "3"', "with a number"],
    ["comm", "can only be compared"],
    ["1 < fd < 3", "a < x && x < b"],
    ["(fd", "close every parenthesis"],
    ['comm == "a', "close the string"],
    ["fd == 1.5", "4096"],
    ["i32(fd)", "without i32()"],
    ['event == "write"', '"syscall:write"'],
    ['"wri*" != event', '"syscall:write"'],
    ['comm == "systemd-journald"', "the first 15"],
    ['comm == "caf\ufffd"', "\\x80 to \\xff"],
    ["fd == -ENOENT", "errno == ENOENT"],
    ["fd < 0", "fd & 0x80000000"],
    ["-1 >= count", "count & 0x8000000000000000"],
  ])("%s", (source, hint) => expect(errorOf(source).hint).toContain(hint));

  test("a system call's result is not compared with an error's name", () => {
    expect(errorOf("ret == ENOENT", openat).hint).toBe("compare errno with ENOENT, not ret");
  });

  test.each(["errno < 0", "errno == -2", "0 > errno"])("%s could never hold", (source) => {
    expect(errorOf(source, openat).message).toBe("errno is never negative");
  });

  test.each(["fd >= 0", "fd <= 0 || fd & 0x80000000", "0 < fd"])("%s is a fair test of an unsigned field", (source) => {
    expect(valueOf(source, { fd: 4294967295n }, write)).toBe(1n);
  });

  test.each(['event == "sys*t"', 'event != "?st:a:b"', 'event != "syscall:read"', 'comm != "systemd-journal*"'])(
    "%s is no mistake",
    (source) => expect(valueOf(source)).toBe(1n),
  );

  test.each(["(".repeat(33) + "1" + ")".repeat(33), "!".repeat(4000), "1||".repeat(300) + "1", " ".repeat(1e6)])(
    "an expression past a limit is refused (%#)",
    (source) => expect(errorOf(source).code).toBe("LIMIT_EXCEEDED"),
  );

  test("any text is accepted, or refused with a clear error", () => {
    const pieces = [
      ..."()!&|<>=,\"\\*?-' \0é",
      "&&",
      "||",
      "==",
      "fd",
      "comm",
      "log2(",
      "str(",
      "0x",
      "09",
      "1",
      "$ctx.",
      "args.",
    ];
    const text = fc.oneof(
      fc.string({ unit: "binary" }),
      fc.string({ unit: fc.constantFrom(...pieces), maxLength: 12 }),
    );
    const isHandled = (source) => {
      try {
        return checkValue(parseExpression(source), write) !== undefined;
      } catch (error) {
        return error instanceof HitctlError && error.hint !== "";
      }
    };
    fc.assert(fc.property(text, isHandled), { seed: 20261225, numRuns: 10_000 });
  });
});

test("a stray character of two UTF-16 units is quoted whole", () => {
  expect(errorOf("fd == 😀").message).toBe("unexpected 😀 in an expression");
});
