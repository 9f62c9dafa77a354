import { expect, test } from "vitest";
import { Machine } from "../../src/abi/elf.ts";
import { jumpsToStart } from "../../src/symbols/code/entry-loop.ts";

const nops = (count) => "90".repeat(count);
const words = (...all) => all.map((word) => Buffer.from(word, "hex").reverse().toString("hex")).join("");

test.each([
  ["X86_64", "dec, jnz", "ffcf 75fc c3", true],
  ["X86_64", "a jump from as far as one byte reaches", `${nops(126)} eb80`, true],
  ["X86_64", "a long jump", `${nops(251)} e900ffffff`, true],
  ["X86_64", "a long conditional jump", `${nops(250)} 0f8500ffffff`, true],
  ["X86_64", "a loop that starts at the second instruction", "90 ffcf 75fc c3", false],
  ["X86_64", "a call to itself", "55 e8faffffff c3", false],
  ["X86_64", "a store whose last bytes look like a jump", `${nops(12)} 488975f0 c3`, false],
  ["I386", "dec, jnz", "49 75fd c3", true],
  ["AARCH64", "b", words("d503201f", "17ffffff"), true],
  ["AARCH64", "b.ne", words("71000400", "54ffffe1"), true],
  ["AARCH64", "cbnz", words("d1000400", "b5ffffe0"), true],
  ["AARCH64", "tbz", words("d1000400", "3607ffe0"), true],
  ["AARCH64", "bl", words("d503201f", "97ffffff"), false],
  ["AARCH64", "a loop that starts at the second instruction", words("d503201f", "71000400", "54ffffe1"), false],
])("%s: %s", (machine, _, hex, expected) => {
  expect(jumpsToStart(Buffer.from(hex.replaceAll(" ", ""), "hex"), Machine[machine])).toBe(expected);
});
