import { expect, test } from "vitest";
import { StopCost } from "../../src/backends/ptrace/stop-cost.ts";
import { probeCostNotice } from "../../src/features/run/slow-probes.ts";
import { parseQuery } from "../../src/query/query.ts";

function adviceAfter(calls, syscall, { patches = true, ns = () => 10_000n } = {}) {
  const cost = new StopCost(patches);
  for (let call = 0; call < calls; call++) cost.add(syscall, ns(call));
  return cost.advice();
}

test("the time that --wait-tree would save is that of the stops that it spares", () => {
  const tallied = { seen: "entry", isTallied: true };
  expect(adviceAfter(100_000, tallied)).toMatch(/each of 100,000 system calls; --wait-tree would save about 2\.0 s$/);
  expect(adviceAfter(100_000, tallied, { patches: false })).toContain("about 1.0 s");
  expect(adviceAfter(100_000, tallied, { ns: (call) => (call % 2 ? 10_000n : 10n ** 9n) })).toContain("about 2.0 s");
  expect(adviceAfter(100_000, { seen: "both" })).toBeUndefined();
  expect(adviceAfter(10_000, tallied)).toBeUndefined();
});

test("kernel uprobes are blamed only for much time in the kernel that their hits can explain", () => {
  const queryOf = (by = "event") => parseQuery({ probes: ["uprobe:./app:f"] }, "key", [by]);
  expect(probeCostNotice(queryOf(), 2_000_000n, 1.5, 1.2)).toMatch(/^2,000,000 hits .* 1\.2 s .* ptrace counts them/);
  expect(probeCostNotice(queryOf("arg0"), 2_000_000n, 1.5, 1.2)).toContain("by name alone");
  expect(probeCostNotice(queryOf(), 2_000_000n, 60, 1.2)).toBeUndefined();
  expect(probeCostNotice(queryOf(), 5000n, 1.5, 1.2)).toBeUndefined();
});
