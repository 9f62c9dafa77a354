/** The values that USDT operands give on the real kernel, and what any text parses to. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Machine } from "../../src/abi/elf.ts";
import { parseUsdtArguments } from "../../src/symbols/usdt-arguments.ts";
import { kernelTest } from "../support/index.js";
import { fuzzRuns } from "./damage.js";
import { compiled, tool } from "./support.js";

async function argumentsOf(box, app, marker, keys) {
  const { rows } = await box.json(["run", "-e", `usdt:${app}:app:${marker}`, "--by", keys, "--", app]);
  return rows.map(({ key }) => Object.values(key));
}

describe.skipIf(process.arch !== "x64")("on x86", () => {
  for (const flags of ["-fpie -pie", "-fno-pie -no-pie", "-m32 -fpie -pie", "-m32 -fno-pie -no-pie"]) {
    kernelTest(`the operands that the compiler chooses under ${flags} are read`, async (box) => {
      // Debian keeps sys/sdt.h where -m32 does not look.
      const app = compiled("operands.c", "-O2", "-idirafter/usr/include/x86_64-linux-gnu", ...flags.split(" "));
      expect(await argumentsOf(box, app, "chosen", "arg0,arg1,arg2,arg3")).toEqual([[-30, 7, -127, -40]]);
    });
  }

  kernelTest("a symbol's address, a high byte and a register of no stated size are read", async (box) => {
    const app = compiled("operands.c", "-O2", "-fno-pie", "-no-pie");
    const address = parseInt(/(\w+) D table$/m.exec(tool("nm", app))[1], 16);
    expect(await argumentsOf(box, app, "address", "arg0")).toEqual([[address]]);
    expect(await argumentsOf(box, app, "written", "arg0,arg1,arg2")).toEqual([[0x81, -0x7f, -7]]);
  });
});

test("any text gives arguments that the back end can compile", () => {
  const pieces =
    "table other 8 -4 0x10 99999999999 + - $ ( ) , ,4) (%rax) (%rip) (,%rdi %ah %ebx @GOTOFF [x0 ] sp # ,#:lo12:";
  const operand = fc.array(fc.constantFrom(...pieces.split(" "), " "), { maxLength: 4 }).map((all) => all.join(""));
  const word = fc.tuple(fc.constantFrom("", "8@", "-1@", "4f@", "0@"), fc.oneof(operand, operand, fc.string()));
  const text = fc.array(word, { maxLength: 14, size: "max" }).map((all) => all.map((two) => two.join("")).join(" "));
  const addressOf = (symbol) => (/^(table|_GLOBAL_OFFSET_TABLE_)$/.test(symbol) ? 0x404000n : undefined);
  const kinds = new Set();
  const parses = fc.property(
    text,
    fc.constantFrom(...Object.values(Machine)),
    fc.boolean(),
    (all, machine, isFixed) => {
      const parsed = parseUsdtArguments(all, { machine, isFixed, address: 0x401000n, addressOf });
      expect(parsed.length).toBeLessThanOrEqual(12);
      for (const { size, location } of parsed) {
        kinds.add(location.kind);
        expect([1, 2, 4, 8]).toContain(size);
        if (location.kind === "memory") expect(BigInt.asIntN(32, location.offset)).toBe(location.offset);
      }
    },
  );
  fc.assert(parses, fuzzRuns(500));
  expect([...kinds].sort()).toEqual(["constant", "memory", "register", "unreadable"]);
});
