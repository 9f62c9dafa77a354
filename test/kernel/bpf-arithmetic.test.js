import fc from "fast-check";
import { expect } from "vitest";
import { BpfCounters } from "../../src/backends/bpf/named/counters.ts";
import { queryOf } from "../../src/counting/counter.ts";
import { isGuest, kernelTest } from "../support/index.js";
import { call, inProcess, startPuppet } from "./puppet.js";

/** The contract's counter, as plainly as it can be written. */
class Model {
  cells = new Map();
  dropped = 0n;

  constructor({ shape, bitness, globalSumStep }) {
    Object.assign(this, { dimensions: shape.dimensions, bitness, step: BigInt(globalSumStep) });
  }

  cell(index, cpu) {
    const place = `${index}/${cpu}`;
    if (!this.cells.has(place)) this.cells.set(place, { value: 0n, overflow: false, underflow: false });
    return this.cells.get(place);
  }

  add(index, cpu, amount) {
    const cell = this.cell(index, cpu);
    const sum = cell.value + amount;
    const limit = 1n << BigInt(this.bitness - 1);
    cell.overflow ||= sum >= limit;
    cell.underflow ||= sum < -limit;
    cell.value = BigInt.asIntN(this.bitness, sum);
    return cell;
  }

  hit(wanted, cpu, amount) {
    const index = this.dimensions.map(({ size, underflow, overflow }, i) =>
      wanted[i] < 0 ? underflow : wanted[i] >= size ? overflow : wanted[i],
    );
    if (index.includes(undefined)) return void this.dropped++;
    const cell = this.add(index, cpu, amount);
    if (this.step === 0n || (cell.value <= this.step && cell.value >= -this.step)) return;
    const moved = cell.value > 0n ? this.step / 2n : -(this.step / 2n);
    cell.value -= moved;
    this.add(index, -1, moved);
  }

  clear(index) {
    for (const place of this.cells.keys()) if (!index || place.startsWith(`${index}/`)) this.cells.delete(place);
    if (!index) this.dropped = 0n;
  }

  get rows() {
    return Object.fromEntries(
      [...this.cells].filter(([, cell]) => cell.value !== 0n || cell.overflow || cell.underflow),
    );
  }
}

const dimension = fc.integer({ min: 1, max: 3 }).chain((size) => {
  const index = fc.option(fc.nat(size - 1), { nil: undefined });
  return fc.record({ size: fc.constant(size), underflow: index, overflow: index });
});
const small = fc.bigInt(-20n, 20n);
const large = fc.constantFrom(31n, 32n, 62n, 63n).chain((bits) => fc.constantFrom((1n << bits) - 1n, -(1n << bits)));
const index = fc.array(fc.integer({ min: -1, max: 3 }), { minLength: 4, maxLength: 4 });
const steps = (amount) =>
  fc.array(
    fc.record({
      kind: fc.constantFrom(...Array(8).fill("hit"), "add", "add", "clear one", "clear"),
      index,
      cpu: fc.nat(1),
      amount,
    }),
    { minLength: 20, maxLength: 60 },
  );
const scenario = fc.constantFrom(0, 0, 1, 7, 10).chain((globalSumStep) =>
  fc.record({
    dimensions: fc.array(dimension, { minLength: 1, maxLength: 4 }),
    bitness: fc.constantFrom(32, 64),
    globalSumStep: fc.constant(globalSumStep),
    steps: steps(globalSumStep > 0 ? small : fc.oneof(small, large)),
  }),
);

kernelTest("indexed counters agree with a plain model", async (box) => {
  const counters = new BpfCounters(inProcess(box).context);
  const puppet = await startPuppet(box);
  let serial = 0;

  async function agrees({ dimensions, bitness, globalSumStep, steps }) {
    const rule = { probes: ["syscall:getppid"], directory: "/", scope: { pid: puppet.pid }, token: "1", sum: "arg4" };
    const rules = [{ ...rule, index: dimensions.map((_, i) => `arg${i}`) }];
    const shape = { kind: "indexed", dimensions };
    const counter = { id: `c${serial++}`, name: "c", shape, bitness, globalSumStep, enabled: true, rules };
    const model = new Model(counter);
    await counters.create(
      counter,
      rules.map((rule) => queryOf(rule, shape)),
    );
    for (const { kind, index, cpu, amount } of steps) {
      const inRange = dimensions.map(({ size }, i) => Math.abs(index[i]) % size);
      if (kind === "hit") {
        await puppet.tell(`cpu ${cpu}`, call(1, "getppid", ...index, amount));
        model.hit(index, cpu, amount);
      } else if (kind === "add") {
        await counters.add(counter, inRange, amount);
        model.add(inRange, -1, amount);
      } else {
        const selected = kind === "clear" ? undefined : inRange;
        await counters.beginReset(counter, { index: selected, perCpu: false, zeros: false });
        await counters.commitReset(counter);
        model.clear(selected);
      }
    }
    const { rows, dropped } = await counters.read(counter, { perCpu: true, zeros: false });
    await counters.destroy(counter);
    expect(Object.fromEntries(rows.map(({ index, cpu, ...cell }) => [`${index}/${cpu}`, cell]))).toEqual(model.rows);
    expect(dropped).toBe(model.dropped);
  }

  const numRuns = Number(process.env.HITCTL_TEST_RUNS ?? (isGuest ? 8 : 50));
  await fc.assert(fc.asyncProperty(scenario, agrees), { seed: 20261225, numRuns });
});
