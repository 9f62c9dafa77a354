import { expect, test } from "vitest";
import { newCounter } from "../../src/objects/counters.ts";

const rule = (more) => ({ probes: ["syscall:write"], directory: "/", scope: {}, ...more });
const keyed = { kind: "keyed", by: ["event"], maxKeys: 1_000_000 };
const counterWith = (rules, shape = keyed) =>
  newCounter({ name: "c", shape, bitness: 64, globalSumStep: 0, coalesceHits: false, rules }).counter;

test("a counter takes a million keys and 256 rules, but not 257", () => {
  expect(counterWith(Array(256).fill(rule())).rules.at(-1).token).toBe("256");
  expect(() => counterWith(Array(257).fill(rule()))).toThrow("at most 256 rules");
});

test("a chosen token is free, however large the given ones are", () => {
  const { rules } = counterWith([rule({ token: "18446744073709551615" }), rule(), rule({ token: "7" }), rule()]);
  expect(rules.map(({ token }) => token)).toEqual(["18446744073709551615", "1", "7", "8"]);
});

test("a constant index out of range needs the spare index on its own side", () => {
  const shape = { kind: "indexed", dimensions: [{ size: 4, overflow: 3 }] };
  expect(counterWith([rule({ index: ["9"] })], shape).rules).toHaveLength(1);
  expect(() => counterWith([rule({ index: ["-1"] })], shape)).toThrow("index -1 is out of range");
});
