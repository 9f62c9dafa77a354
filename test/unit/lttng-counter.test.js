/** What a counter makes of the kernel's totals, which a map stands in for. */
import { readdirSync } from "node:fs";
import { encode } from "@msgpack/msgpack";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { dialects } from "../../src/abi/lttng/dialects.ts";
import { track } from "../../src/backends/lttng/kernel/counters/counter-event-map.ts";
import { Events } from "../../src/backends/lttng/kernel/events/events.ts";
import { TracerHitSource } from "../../src/backends/lttng/kernel/counters/source.ts";
import { planRule } from "../../src/backends/lttng/kernel/counters/rule-plan.ts";
import { sideRules } from "../../src/backends/lttng/kernel/counters/side-counts.ts";
import { tracerScope } from "../../src/backends/lttng/kernel/events/scope.ts";
import { planNotifier } from "../../src/backends/lttng/kernel/notifiers/notifier-plan.ts";
import { noHits } from "../../src/backends/lttng/kernel/tracer/kernel-counter.ts";
import { queryOf } from "../../src/counting/counter.ts";
import { LiveCounter, runSettings } from "../../src/counting/live-counter.ts";
import { notifierQuery } from "../../src/counting/notifier.ts";

const totals = vi.hoisted(() => new Map());
vi.mock("../../src/backends/lttng/kernel/counters/cell-totals.ts", async (original) => ({
  ...(await original()),
  CellTotals: class {
    attach = (_, rules) => rules.forEach(({ cell }) => hit(cell, 0n));
    detach() {}
    read = () => new Map(totals);
  },
}));
beforeEach(() => totals.clear());

function hit(cell, count) {
  const counts = totals.get(cell) ?? noHits();
  totals.set(cell, counts.with(0, counts[0] + count));
}

/** It has a name for no system call. */
const tracer = { name: "LTTng", dialect: dialects["2.16"], syscalls: () => [] };
const keyed = (by = ["event"]) => ({ kind: "keyed", by, maxKeys: 100 });
const queryFor = (shape, probes, more) => queryOf({ probes, scope: {}, token: "1", ...more }, shape);
const plan = (shape, probes, more, on = tracer) => planRule(new Events(on), shape, queryFor(shape, probes, more));
const namesOf = ({ routed }) => routed.map(({ routes }) => routes[0].place.key.event);
const codesOf = (counter, request = {}) =>
  counter.read(request).caveats.flatMap(({ code }) => (code === "skips_unknown" ? [] : code));

async function counterOf(shape, probes, more, coalesceHits = false) {
  const settings = { ...runSettings(shape), coalesceHits };
  const counter = new LiveCounter(settings, (cells) => new TracerHitSource(new Events(tracer), settings, cells));
  await counter.attach(queryFor(shape, probes, more));
  return counter;
}

function reset(counter) {
  counter.beginReset({});
  counter.commitReset();
}

test("skipped returns show until a reset, and hits between two reads never pass for them", async () => {
  const accepted = { target: { kind: "kretprobe", name: "f", offset: 0n } };
  const rules = sideRules(tracer, [{ events: [{}], accepted }], () => undefined);
  expect(rules.map(({ cell }) => cell)).toEqual(["called", "followed"]);
  const counter = await counterOf(keyed(), ["kprobe:0xffffffff81000000"]);
  hit("followed", 2n);
  reset(counter);
  hit("called", 2n);
  expect(codesOf(counter)).toEqual([]);
  hit("called", 3n);
  expect(counter.read({}).caveats).toContainEqual({ code: "skipped", message: expect.stringContaining("3 calls") });
  reset(counter);
  expect(codesOf(counter)).toEqual([]);
});

test("a key that needs a hit is refused before any rule comes", async () => {
  await expect(counterOf(keyed(["event", "comm"]), [])).rejects.toThrow("cannot take comm");
});

test("rules that would coalesce only in part are refused", async () => {
  const [shape, probes] = [{ kind: "indexed", dimensions: [{ size: 2 }] }, ["kprobe:0xffffffff81000000"]];
  const counter = await counterOf(shape, probes, { index: ["0"] }, true);
  const attach = (more) => counter.attach(queryFor(shape, probes, more));
  await attach({ token: "2", index: ["0"] });
  await attach({ token: "3", index: ["1"], sum: "2" });
  await expect(attach({ token: "4", index: ["0"], sum: "2" })).rejects.toThrow("cannot coalesce");
});

describe.runIf(process.arch === "x64")("calls that the tracer has no name for", () => {
  const hitFirstCell = () => hit([...totals.keys()][0], 1n);

  test("count apart when named, beside a glob that matches too many", () => {
    expect(namesOf(plan(keyed(), ["syscall:*", "syscall:statx"]))).toEqual(["syscall:statx", "syscall:unknown"]);
  });

  test("make a selection that parts them inexact", async () => {
    const counter = await counterOf(keyed(), ["syscall:*"]);
    expect(codesOf(counter, { keyGlob: "syscall:statx" })).toEqual([]);
    hitFirstCell();
    expect(codesOf(counter, { keyGlob: "syscall:statx" })).toEqual(["names_unknown", "cells_merged"]);
    for (const keyGlob of [undefined, "syscall:*", "kprobe:*"]) {
      expect(codesOf(counter, { keyGlob })).toEqual(["names_unknown"]);
    }
  });

  test("cast no doubt once their rule is gone and the counter is reset", async () => {
    const shape = { kind: "indexed", dimensions: [{ size: 2 }] };
    const counter = await counterOf(shape, ["syscall:*"], { index: ['event == "syscall:statx"'] });
    await counter.attach(queryFor(shape, ["kprobe:0xffffffff81000000"], { token: "2", index: ["0"] }));
    hitFirstCell();
    await counter.keepRules([{ token: "2" }]);
    expect(codesOf(counter)).toContain("cells_merged");
    reset(counter);
    hitFirstCell();
    expect([counter.read({}).rows[0].value, codesOf(counter)]).toEqual([1n, []]);
  });

  const isStatx = 'event == "syscall:statx"';
  test.each([
    ["an index", { kind: "indexed", dimensions: [{ size: 2 }] }, { index: [isStatx] }],
    ["a key", keyed([isStatx]), {}],
    ["a sum", keyed(), { sum: isStatx }],
  ])("make %s that parts them inexact", async (_, shape, more) => {
    const counter = await counterOf(shape, ["syscall:*"], more);
    hitFirstCell();
    expect(codesOf(counter)).toContain("cells_merged");
  });

  test("leave a shared number to the 64-bit call, unless no kernel has that call", () => {
    const numbersOf = (name) =>
      new Events(tracer).resolve(queryFor(keyed(), [`syscall:${name}`])).events[0].numbers.list;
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
      ["vfork", "!(errno == EFAULT) || nice == 1", ["syscall-exit:vfork", "unreadable"]],
      ["vfork", "nice == 1", ["syscall-exit:vfork"]],
      ["statx", "ret < 0", ["syscall-exit:statx"]],
    ])("the exit of %s with the filter %s goes to %j", (name, filter, cells) => {
      const planned = plan(keyed(), [`syscall-exit:${name}`], { filter }, old);
      expect([...namesOf(planned), ...planned.side.map(({ cell }) => cell)]).toEqual(cells);
    });

    test("a captured result is null", () => {
      const probes = ["syscall-exit:vfork", "syscall-exit:statx"];
      const { rules } = planNotifier(new Events(old), notifierQuery({ probes, scope: {}, captures: ["ret"] }));
      const results = [58, 332].map((number, i) => rules[i].captures.decode(encode([6, 1000, number]))[0]);
      expect(results).toEqual([null, 6n]);
    });
  });
});

test("a scope that the tracer would count as 0, or reject, is refused with the reason", () => {
  const thread = readdirSync("/proc/self/task").find((tid) => Number(tid) !== process.pid);
  expect(() => tracerScope({ pid: Number(thread) })).toThrow(`is a thread of process ${process.pid}`);
  expect(() => track({}, { uid: 2 ** 31 })).toThrow("user ids up to");
});
