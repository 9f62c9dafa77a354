import fc from "fast-check";
import { expect, test } from "vitest";
import { CUT_MARK } from "../../src/common/text.ts";
import { CellStore } from "../../src/counting/cell-store.ts";
import { GLOBAL_CPU, queryOf } from "../../src/counting/counter.ts";
import { RecordQueue } from "../../src/counting/record-queue.ts";
import { countResult } from "../../src/counting/result.ts";
import { routesOfTotals } from "../../src/counting/routes.ts";
import { Selector } from "../../src/counting/selection.ts";
import { columnOf } from "../../src/query/columns.ts";
import { CellLayout } from "../../src/backends/bpf/maps/cell-layout.ts";

const indexed = (...dimensions) => ({ kind: "indexed", dimensions });
const keyed = (by, maxKeys = 10) => ({ kind: "keyed", by, maxKeys });
const storeOf = (shape, settings) => new CellStore({ shape, bitness: 64, globalSumStep: 0, ...settings });
const read = (store, request, known = []) => store.read({ perCpu: false, zeros: false, ...request }, () => known);

test("a batch of hits leaves the cells as single hits would", () => {
  for (const [globalSumStep, amount] of [0, 1, 2, 7, 10].flatMap((step) => [1n, -1n, 3n, 9n].map((n) => [step, n]))) {
    const cells = storeOf(indexed({ size: 1 }), { globalSumStep });
    const step = BigInt(globalSumStep);
    let [local, global] = [0n, 0n];
    for (const hits of [1, 6, 1, 25, 100]) {
      cells.count({ index: [0] }, 0, BigInt(hits), amount);
      for (let i = 0; i < hits; i++) {
        local += amount;
        const moved = local > step ? step / 2n : local < -step ? -step / 2n : 0n;
        [local, global] = [local - moved, global + moved];
      }
      const [first, second] = read(cells, { perCpu: true, zeros: true }).rows;
      expect([first.value, second.value], `step ${step}, amount ${amount}`).toEqual([global, local]);
    }
  }
});

test("a reset leaves the hits that came after its reading, and frees the keys that it emptied", () => {
  const store = storeOf(keyed(["k"], 2));
  const count = (k, hits) => store.count({ key: { k } }, 0, hits);
  ["a", "b", "c"].forEach((k) => count(k, 3n));
  const commit = store.prepareReset({});
  count("a", 2n);
  commit();
  count("c", 1n);
  const { rows, dropped } = read(store);
  expect([rows.map(({ key, value }) => `${key.k}=${value}`), dropped]).toEqual([["a=2", "c=1"], 0n]);
});

test("what comes during a reset has the flags that it would have had in an empty cell", () => {
  const left = (before, meanwhile) => {
    const store = storeOf(indexed({ size: 1 }), { bitness: 32 });
    store.count({ index: [0] }, 0, 1n, before);
    const commit = store.prepareReset({});
    store.count({ index: [0] }, 0, 1n, meanwhile);
    store.count({ index: [0] }, 1, 5n);
    commit();
    return read(store, { perCpu: true }).rows.map(({ value, overflow }) => [value, overflow]);
  };
  expect(left(2n ** 31n - 10n, 20n)).toEqual([
    [20n, false],
    [5n, false],
  ]);
  expect(left(-(2n ** 31n), 2n ** 31n + 1n)).toEqual([
    [1n - 2n ** 31n, true],
    [5n, false],
  ]);
});

test("a 32-bit bpf cell that a reset has left out of range is flagged", () => {
  const layout = new CellLayout({ bitness: 32, globalSumStep: 0 });
  const words = BigInt64Array.of(1n, 0n);
  layout.subtract(words, 0, BigInt64Array.of(-(2n ** 31n), 0n), 0);
  expect(layout.decode(words, 0)).toEqual({ value: 1n - 2n ** 31n, overflow: true, underflow: false });
});

test("keys that differ only in type or in name are kept apart", () => {
  const store = storeOf(keyed(["k"]));
  for (const key of [{ k: 1n }, { k: "1" }, { k: null }, { k: "null" }, { name: "1" }]) store.count({ key }, 0);
  expect(read(store).rows).toHaveLength(5);
});

test.each([
  ["*.log", `/a/b${CUT_MARK}`, true],
  ["/a/b/c*", `/a/b${CUT_MARK}`, true],
  ["/etc/*", null, true],
  ["/etc/*", `/a/b${CUT_MARK}`, false],
  ["*.log", "/a/b", false],
  ["*.log", `/a/b\\${CUT_MARK}`, false],
])("--key %s against %s is undecided: %s", (keyGlob, path, isUndecided) => {
  const selector = new Selector({ keyGlob });
  expect(selector.has({ key: { path } })).toBe(false);
  expect(selector.caveats().map(({ code }) => code)).toEqual(isUndecided ? ["keys_undecided"] : []);
});

test("totals are routed by constant expressions, and an expression that needs a hit is refused", () => {
  const event = { name: "perf:cs", provider: "perf", shortName: "cs", fields: [], args: [] };
  const shape = indexed({ size: 8 }, { size: 4, underflow: 0, overflow: 3 });
  const route = (index, sum) =>
    routesOfTotals(shape, queryOf({ probes: [event.name], index, sum }, shape), event, (text) => new Error(text))[0];
  expect(route(["log2(32)", "9"], "7")).toEqual({ place: { index: [5, 3] }, amount: 7n });
  expect(route(["cpu", "-1"]).place).toEqual({ index: [0, 0] });
  expect(route(["log2(256)", "1"]).place).toBeUndefined();
  expect(() => route(["0", "pid & 3"])).toThrow("pid & 3");
  expect(() => route(["0", "0"], "uid")).toThrow("uid");
});

test("a result's columns come from the expressions, and a field's type from all rows", () => {
  const by = ["log2(a) & log2(b)", "log2 (count)", "fd", "path", "comm"];
  const row = (...values) => ({ key: Object.fromEntries(by.map((name, i) => [name, values[i]])), value: 1n });
  const rows = [row(0n, 0n, null, null, null), row(1n, 1n, 3n, "/", null)];
  const origin = { backend: "bpf", shape: keyed(by), columns: [by.map((text) => columnOf(text))], perCpu: false };
  const { columns } = countResult({ rows, dropped: 0n, unreadable: 0n, caveats: [] }, origin);
  expect(columns.map(({ logarithmic }) => logarithmic)).toEqual([false, true, false, false, false]);
  expect(columns.map(({ type }) => type)).toEqual(["integer", "integer", "integer", "string", "string"]);
});

test("a queue accounts for every record as delivered, queued or lost, and keeps their order", () => {
  const steps = fc.array(fc.tuple(fc.boolean(), fc.integer({ min: 1, max: 60 })));
  fc.assert(
    fc.property(steps, (all) => {
      let [offered, reported, last] = [0n, 0n, -1n];
      const queue = new RecordQueue((cpu, hits) => cpu === GLOBAL_CPU && (reported += hits), 100);
      for (const [isOffer, size] of all) {
        const records = isOffer ? [] : queue.peek(size % 4);
        for (const [number] of records) {
          expect(number).toBeGreaterThan(last);
          last = number;
        }
        queue.acknowledge(records.length);
        if (isOffer) queue.offer(size, () => [offered]);
        if (isOffer) offered++;
        expect(queue.bytes).toBeLessThanOrEqual(100);
      }
      expect([queue.delivered + BigInt(queue.length) + queue.lost, queue.lost]).toEqual([offered, reported]);
    }),
  );
});
