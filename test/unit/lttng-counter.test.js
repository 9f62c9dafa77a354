/** What a counter makes of the kernel's totals, which a map stands in for. */
import { readdirSync } from "node:fs";
import { encode } from "@msgpack/msgpack";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { dialects } from "../../src/abi/lttng/dialects.ts";
import { track } from "../../src/backends/lttng/kernel/counters/counter-event-map.ts";
import { Events } from "../../src/backends/lttng/kernel/events/events.ts";
import { noHits } from "../../src/backends/lttng/kernel/tracer/kernel-counter.ts";
import { LiveCounter } from "../../src/backends/lttng/kernel/counters/live-counter.ts";
import { planNotifier } from "../../src/backends/lttng/kernel/notifiers/notifier-plan.ts";
import { returnSkipRules } from "../../src/backends/lttng/kernel/counters/return-skips.ts";
import { cellAt, planRule } from "../../src/backends/lttng/kernel/counters/rule-plan.ts";
import { scopeTerms } from "../../src/backends/lttng/kernel/events/scope.ts";

const totals = vi.hoisted(() => new Map());
vi.mock("../../src/backends/lttng/kernel/counters/cell-totals.ts", () => ({
  CellTotals: class {
    attach = (_, taps) => taps.forEach(({ cell }) => hit(cell, 0n));
    detach() {}
    totals = () => new Map(totals);
  },
}));
beforeEach(() => totals.clear());

function hit(cell, count) {
  const counts = totals.get(cell) ?? noHits();
  totals.set(cell, counts.with(0, counts[0] + count));
}

/** It has a name for no system call. */
const tracer = { name: "LTTng", dialect: dialects["2.16"], syscalls: () => [] };
const keyed = (maxKeys = 100) => ({ kind: "keyed", by: ["event"], maxKeys });
const cellOf = (event) => cellAt({ key: { event } });
const counterOf = (shape) => new LiveCounter(tracer, { shape, bitness: 64, coalesceHits: false, enabled: true });
const planOf = (cells, caveats = []) => ({
  taps: cells.map((cell) => ({ cell })),
  caveats: () => caveats,
  mixedCells: [],
});
const codesOf = (counter, request = {}) =>
  counter.read(request).caveats.flatMap(({ code }) => (code === "skips_unknown" ? [] : code));

function reset(counter, request = {}) {
  counter.read(request, true);
  counter.commitReset();
}

test("a detached rule's caveats last as long as its counts", () => {
  const counter = counterOf(keyed());
  counter.attach("1", planOf([cellOf("a")], [{ code: "probes_left_out", message: "b" }]));
  counter.keepRules([]);
  reset(counter, { keyGlob: "other" });
  expect(codesOf(counter)).toEqual(["probes_left_out"]);
  reset(counter);
  expect(codesOf(counter)).toEqual([]);
});

test("a reset frees the keys that no rule adds to", () => {
  const counter = counterOf(keyed(1));
  const attachOther = () => counter.attach("2", planOf([cellOf("b")]));
  counter.attach("1", planOf([cellOf("a")]));
  expect(attachOther).toThrow("would be full");
  hit(cellOf("a"), 1n);
  counter.keepRules([]);
  expect(attachOther).toThrow("would be full");
  reset(counter);
  attachOther();
  expect(counter.read({ zeros: true }).rows).toMatchObject([{ key: { event: "b" }, value: 0n }]);
});

test("skipped returns show until a reset, and hits between two reads never pass for them", () => {
  const taps = returnSkipRules(tracer, [{ target: { kind: "kretprobe", name: "f", offset: 0n } }]);
  const [called, followed] = taps.map(({ cell }) => cell);
  const counter = counterOf(keyed());
  counter.attach("1", planOf([called, followed]));
  hit(followed, 2n);
  reset(counter);
  hit(called, 2n);
  expect(codesOf(counter)).toEqual([]);
  hit(called, 3n);
  expect(counter.read({}).caveats).toEqual([{ code: "skipped", message: expect.stringContaining("3 calls") }]);
  reset(counter);
  expect(codesOf(counter)).toEqual([]);
});

describe.runIf(process.arch === "x64")("calls that the tracer has no name for", () => {
  const plan = (shape, probes, more) => planRule(new Events(tracer), shape, { probes, scope: {}, ...more });

  test("count apart when named, beside a glob that matches too many", () => {
    const { taps } = plan(keyed(), ["syscall:*", "syscall:statx"]);
    expect(taps.map(({ cell }) => cell)).toEqual([cellOf("syscall:statx"), cellOf("syscall:unknown")]);
  });

  test("make a selection that parts them inexact", () => {
    const counter = counterOf(keyed());
    counter.attach("1", plan(keyed(), ["syscall:*"]));
    expect(codesOf(counter, { keyGlob: "syscall:statx" })).toEqual([]);
    hit(cellOf("syscall:unknown"), 1n);
    expect(codesOf(counter, { keyGlob: "syscall:statx" })).toEqual(["names_unknown", "cells_merged"]);
    for (const keyGlob of [undefined, "syscall:*", "kprobe:*"]) {
      expect(codesOf(counter, { keyGlob })).toEqual(["names_unknown"]);
    }
  });

  test("make an index that parts them inexact", () => {
    const shape = { kind: "indexed", dimensions: [{ size: 2 }] };
    const counter = counterOf(shape);
    counter.attach("1", plan(shape, ["syscall:*"], { index: ['event == "syscall:statx"'] }));
    hit(cellAt({ index: [0] }), 1n);
    expect(codesOf(counter)).toContain("cells_merged");
  });

  test("leave a shared number to the 64-bit call, unless no kernel has that call", () => {
    const numbersOf = (name) => new Events(tracer).resolve([`syscall:${name}`]).events[0].numbers.list;
    expect(numbersOf("pread64")).toContain(180);
    expect(() => numbersOf("tuxcall")).toThrow("from a 32-bit call");
    expect(numbersOf("membarrier")).toContain(324);
    expect(numbersOf("fallocate")).not.toContain(324);
  });

  test("never count 0 for the exit of rt_sigreturn", () => {
    expect(() => plan(keyed(), ["syscall-exit:rt_sigreturn"])).toThrow("does not see the exit");
    const { caveats } = plan(keyed(), ["syscall-exit:rt_sig*"]);
    expect(caveats().map(({ code }) => code)).toContain("probes_left_out");
  });

  describe("on 2.13, with a number inside its table", () => {
    const syscalls = () => [
      { index: 313, name: "finit_module", bitness: 64 },
      { index: 314 + 1, name: "exit", bitness: 32 },
      { index: 314 + 349, name: "kcmp", bitness: 32 },
    ];
    const old = { ...tracer, dialect: dialects["2.13"], notifiesExitsAsEntries: true, syscalls };

    test.each([
      ["vfork", "ret < 0", ["unreadable"]],
      ["vfork", "!(errno == EFAULT) || nice == 1", [cellOf("syscall-exit:vfork"), "unreadable"]],
      ["vfork", "nice == 1", [cellOf("syscall-exit:vfork")]],
      ["statx", "ret < 0", [cellOf("syscall-exit:statx")]],
    ])("the exit of %s with the filter %s goes to %j", (name, filter, cells) => {
      const { taps } = planRule(new Events(old), keyed(), { probes: [`syscall-exit:${name}`], scope: {}, filter });
      expect(taps.map(({ cell }) => cell)).toEqual(cells);
    });

    test("a captured result is null", () => {
      const probes = ["syscall-exit:vfork", "syscall-exit:statx"];
      const { rules } = planNotifier(new Events(old), { probes, scope: {}, captures: ["ret"] });
      const results = [58, 332].map((number, i) => rules[i].captures.decode(encode([6, 1000, number]))[0]);
      expect(results).toEqual([null, 6n]);
    });
  });
});

test("a scope that the tracer would count as 0, or reject, is refused with the reason", () => {
  const thread = readdirSync("/proc/self/task").find((tid) => Number(tid) !== process.pid);
  expect(() => scopeTerms({ pid: Number(thread) })).toThrow(`is a thread of process ${process.pid}`);
  expect(() => track({}, { uid: 2 ** 31 })).toThrow("user ids up to");
});
