import { expect, test } from "vitest";
import { wasMultiplexed } from "../../src/backends/perf/hardware.ts";
import { parseEventSpec, periodOf } from "../../src/counting/event-spec.ts";

test.each([
  ["cycles", { name: "cycles" }],
  ["perf:page-faults:u", { name: "page-faults", modes: { user: true, kernel: false } }],
  ["a:ku,1000", { name: "a", modes: { user: true, kernel: true }, rate: { factor: 4294967n } }],
  ["a,0.5", { name: "a", rate: { factor: 2n ** 33n } }],
  ["a,0x10", { name: "a", rate: { factor: 2n ** 28n } }],
  ["a:k,=100", { name: "a", modes: { user: false, kernel: true }, rate: { period: 100n } }],
  ["a,=0x10", { name: "a", rate: { period: 16n } }],
  ["a,=010", { name: "a", rate: { period: 8n } }],
])("%s is an event", (text, spec) => expect(parseEventSpec(text)).toEqual(spec));

test.each(["", ":u", "a:", "a:x", "a,", "a,0", "a,-1", "a,1e999", "a,2:u", "a,=0", "a,=09", "a,=1.5", "a,1,2"])(
  "'%s' is not",
  (text) => expect(() => parseEventSpec(text)).toThrow(expect.objectContaining({ code: "USAGE" })),
);

test("a scale is rounded as NetBSD's driver rounds it", () => {
  expect(periodOf(parseEventSpec("a,1000").rate, 300_000n)).toBe(299n);
  expect(periodOf(parseEventSpec("a,1000").rate, 1n)).toBe(1n);
});

test("an event is multiplexed when its running times fall short of its enabled time", () => {
  const reading = (thread, cpu, time_enabled, time_running) => ({ thread, cpu, time_enabled, time_running });
  expect(wasMultiplexed([reading(7, 0, 101n, 40n), reading(7, 1, 100n, 60n)])).toBe(false);
  expect(wasMultiplexed([reading(7, 0, 101n, 40n), reading(7, 1, 100n, 59n)])).toBe(true);
  expect(wasMultiplexed([reading(-1, 0, 100n, 100n), reading(-1, 1, 99n, 99n)])).toBe(false);
  expect(wasMultiplexed([reading(-1, 0, 100n, 50n), reading(-1, 1, 100n, 100n)])).toBe(true);
});
