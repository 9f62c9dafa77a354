import fs from "node:fs";
import os from "node:os";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { HitctlError } from "../../src/common/errors.ts";
import { checkInteger, checkValue } from "../../src/query/expression/check.ts";
import { evaluateValue } from "../../src/query/expression/evaluate.ts";
import { parseExpression, splitExpressions } from "../../src/query/expression/parse.ts";
import { globMatcher } from "../../src/query/glob.ts";
import { parseProbe } from "../../src/query/probe.ts";
import { syscallEvents } from "../../src/query/syscall-events.ts";

const eventNamed = (probe) => syscallEvents(parseProbe(probe), "x64")[0];
const [openat, write, kill] = ["syscall-exit:openat", "syscall:write", "syscall:kill"].map(eventNamed);

function valueOf(source, fields = {}, event = openat) {
  return evaluateValue(checkValue(parseExpression(source), event), {
    integerField: ({ name }) => fields[name] ?? null,
    stringField: ({ name }) => (name in fields ? Buffer.from(fields[name]) : null),
    context: (name) => ({ pid: 7n, cpu: 1n, time: 10n ** 18n + 5n })[name],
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
  ["1 + 2 * 3 << 1 | 1", {}, 15n],
  ["flags & O_WRONLY | O_CREAT", { flags: 3n }, 65n],
  ["flags -1", { flags: 3n }, 2n],
  ["1.5ms + 2us + 4KiB - 1kB + 1min / 1s", {}, 1_505_156n],
  ["ret == -ENOENT", { ret: -2n }, 1n],
  ["ret / 2", { ret: -7n }, -3n],
  ["ret % 2", { ret: -7n }, -1n],
  ["ret >> 1", { ret: -7n }, -4n],
  ["mode - 1", { mode: 0n }, -1n],
  ["ret / 0", { ret: 1n }, null],
  ["ret % mode", { ret: 1n, mode: 0n }, null],
  ["-ret", { ret: -(1n << 63n) }, null],
  ["mode << 64", { mode: 1n }, null],
  ["mode << 63", { mode: 1n }, 1n << 63n],
  ["1 << flags", { flags: -1n }, null],
  ["name(flags)", { flags: 0o1101n }, "O_WRONLY|O_CREAT|O_TRUNC"],
  ["name(flags)", { flags: 0o4010004n }, "O_RDONLY|O_SYNC|0x4"],
  ["name(errno)", { ret: -2n }, "ENOENT"],
  ["name(syscall_nr)", { syscall_nr: 257n }, "openat"],
  ["name(mode, signal)", { mode: 15n }, "SIGTERM"],
  ["name(mode, signal)", { mode: 77n }, 77n],
  ['name(mode, signal) == "SIGT*" && mode == SIGTERM', { mode: 15n }, 1n],
  ['name(mode, signal) == "77"', { mode: 77n }, 1n],
  ['name(mode, signal) == "7*"', { mode: 77n }, null],
  ['name(mode, user) == "root"', { mode: 0n }, 1n],
  ["name(flags, device)", { flags: 25n }, "0:25"],
  ["time / 1s * 1s", {}, "2001-09-09T01:46:40.000000000Z"],
  ['time > "2001-09-09T03:46:40.000000004+02:00" && "2001-09-09T01:46:41Z" > time', {}, 1n],
  ['filename == "*a"', { filename: "a".repeat(300) }, null],
])("%s with %o is %s", (source, fields, expected) => expect(valueOf(source, fields)).toBe(expected));

test("a test of a name holds just where the printed name matches, or is unreadable for a number without one", () => {
  const pieces = ["*", "*", "*", "?", "|", "O_", "RD", "ONLY", "O_CREAT", "SYNC", "O_CLOEXEC", "0x", "4", "SIG", "T"];
  const bits = fc
    .subarray([0, 1, 2, 6, 9, 12, 16, 19, 20, 22, 31])
    .map((set) => set.reduce((all, bit) => all | (1 << bit), 0));
  const glob = fc.string({ unit: fc.constantFrom(...pieces), minLength: 1, maxLength: 4 });
  const agrees = (kind, glob, numbers) => {
    for (const flags of numbers.map(BigInt)) {
      const name = String(valueOf(`name(flags, ${kind})`, { flags }));
      for (const text of [glob, name]) {
        let verdict = 0n;
        try {
          verdict = valueOf(`name(flags, ${kind}) == "${text}"`, { flags });
        } catch (error) {
          expect(error.message).toMatch(/has such a name$/);
        }
        if (verdict === null)
          expect([name, text]).toEqual([expect.stringMatching(/0x|^-?\d/), expect.stringMatching(/[*?]/)]);
        else expect(verdict).toBe(BigInt(globMatcher(text)(name)));
      }
    }
  };
  const numbers = fc.array(fc.oneof(bits, fc.nat(33)), { minLength: 4, maxLength: 4 });
  fc.assert(fc.property(fc.constantFrom("open_flags", "signal"), glob, numbers, agrees), {
    seed: 20261225,
    numRuns: 400,
  });
});

test("the signals and open flags are those of the C library", () => {
  const known = Object.entries({ ...os.constants.signals, ...fs.constants }).filter(([name]) =>
    /^(SIG(?!IOT|POLL)|O_)/.test(name),
  );
  expect(known.map(([name]) => [name, Number(valueOf(name))])).toEqual(known);
});

test("nested comparisons are checked once each", () => {
  expect(valueOf("(".repeat(31) + "mode" + " == 1)".repeat(31), { mode: 1n })).toBe(1n);
});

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
    ["comm == ngin*", 'comm == "ngin*"'],
    ["comm == *.sh", 'comm == "ngin*"'],
    ["comm == /usr/lib/a@b", 'filename == "/etc/*"'],
    ["comm == kworker/0", 'comm == "kworker/0"'],
    ["count > 10sec", "ns us ms s"],
    ["count > 0.5ns", "round it"],
    ["1 << 64", "a smaller one"],
    ["fd == SIGTERN", "did you mean SIGTERM"],
    ['name(fd, signal) == "SIGTERN"', "did you mean SIGTERM"],
    ['name(fd, open_flags) == "O_CREAT"', "flags & O_CREAT"],
    ["fd & O_RDONLY", "O_ACCMODE"],
    ['name(fd) == "x"', "name(fd, KIND)"],
    ['name(fd, signl) == "x"', "did you mean signal"],
    ["log2(fd, 2)", "log2(X)"],
    ["read_u23(buf)", "read_u32"],
    ["buf->size", "read_u32(ADDRESS + OFFSET)"],
    ['time > "2030-02-30T00:00:00Z"', "with its zone"],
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
      ..."()!&|<>=,\"\\*?-+/%.' \0é",
      "->",
      "<<",
      "name(",
      "signal",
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
