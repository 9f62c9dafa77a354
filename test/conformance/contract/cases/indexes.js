import { expect } from "vitest";

const [INT32_MIN, INT32_MAX] = [-(2 ** 31), 2 ** 31 - 1];

export const indexCases = {
  async "indexes: four dimensions, constant expressions, underflow and overflow indexes"(subject) {
    const target = await subject.target();
    const shape = ["2", "3,underflow=1,overflow=2", "1", "4,overflow=0"].flatMap((size) => ["--dimension", size]);
    const rule = (event, index) => [...subject.events(event), "--index", index, ...target.scope];
    await subject.create("grid", ...shape, ...rule("a", "7 & 1,-5,0,log2(8)"));
    await subject.counter("attach", "grid", ...rule("b", "1 > 2,3,0,log2(4096)"));
    await target.hit({ a: 3, b: 5 });
    expect(await subject.aggregate("grid", "--index", "1,1,0,3", "--reset")).toEqual({ cells: { "1,1,0,3": 3 } });
    const indexes = [0, 1].flatMap((i) => [0, 1, 2].flatMap((j) => [0, 1, 2, 3].map((k) => [i, j, 0, k])));
    const zeros = Object.fromEntries(indexes.map((index) => [index, 0]));
    expect(await subject.aggregate("grid", "--zeros")).toEqual({ cells: { ...zeros, "0,2,0,0": 5 } });

    // The last dimension has no underflow index. Only a literal is refused for that; these hits are dropped.
    await subject.counter("attach", "grid", ...rule("a", "0,0,0,log2(-1)"));
    await target.hit({ a: 2 });
    const { dropped, caveats } = await subject.aggregate("grid");
    expect({ dropped, caveats }).toEqual({ dropped: 2, caveats: ["dropped"] });
  },

  async "indexes: a hit out of range is dropped"(subject) {
    const target = await subject.target();
    await subject.create("range", "--size", 1, ...subject.events("a"), "--index", "cpu", ...target.scope);
    await target.hit({ a: 3 }, 0);
    await target.hit({ a: 5 }, 1);
    const dropped = { dropped: 5, caveats: ["dropped"] };
    expect(await subject.aggregate("range", "--index", 0, "--reset")).toEqual({ cells: { 0: 3 }, ...dropped });
    // Unlike a key, an index in range has lost no hit, so its 0 is true.
    expect(await subject.aggregate("range", "--zeros", "--reset")).toEqual({ cells: { 0: 0 }, ...dropped });
    expect(await subject.aggregate("range", "--index", 0)).toEqual({ cells: { 0: 0 } });
  },

  async "global value: --global-sum-step, counter add and --cpu -1"(subject) {
    const target = await subject.target();
    const rule = [...subject.events("a"), "--index", 1, ...target.scope];
    await subject.create("step", "--size", 2, "--global-sum-step", 10, ...rule);
    await target.hit({ a: 27 }, 0);
    await target.hit({ a: 10 }, 1);
    expect(await subject.read("step")).toEqual({ cells: { "1@-1": 20, "1@0": 7, "1@1": 10 } });
    await target.hit({ a: 1 }, 1);
    await subject.counter("add", "step", "--index", 1, "--value", -100);
    expect(await subject.read("step", "--cpu", -1, "--zeros")).toEqual({ cells: { "0@-1": 0, "1@-1": -75 } });
    expect(await subject.aggregate("step", "--reset")).toEqual({ cells: { 1: -62 } });
    await target.hit({ a: 10 }, 0);
    expect(await subject.read("step")).toEqual({ cells: { "1@0": 10 } });
  },

  async "32 bits: the global value wraps, and its flag stays until its cell is reset"(subject) {
    const target = await subject.target();
    await subject.create("wrap", "--size", 2, "--bitness", 32, ...subject.events("a"), "--index", 0, ...target.scope);
    const add = (index, value) => subject.counter("add", "wrap", "--index", index, "--value", value);
    await add(0, INT32_MAX);
    await target.hit({ a: 5 });
    await add(1, INT32_MIN);
    await add(1, -1);
    // Values are summed in 64 bits, and a flag outside the selection is no caveat.
    expect(await subject.aggregate("wrap", "--index", 0, "--reset")).toEqual({ cells: { 0: INT32_MAX + 5 } });
    await add(1, 1);
    expect(await subject.aggregate("wrap", "--reset")).toEqual({
      cells: { 1: [INT32_MIN, "overflow", "underflow"] },
      caveats: ["overflow", "underflow"],
    });
    expect(await subject.read("wrap")).toEqual({ cells: {} });
  },

  async "32 bits: a CPU's value wraps under a constant --sum"(subject) {
    const target = await subject.target();
    await subject.create("sum", "--bitness", 32, ...subject.events("a", "b"), "--sum", 2 ** 30, ...target.scope);
    await target.hit({ a: 1, b: 4 }, 0);
    await target.hit({ a: 1 }, 1);
    // b has come round to 0, and is shown for its flag.
    const wrapped = { cells: { a: 2 ** 31, b: [0, "overflow"] }, caveats: ["overflow"] };
    expect(await subject.aggregate("sum", "--reset")).toEqual(wrapped);
    await target.hit({ b: 1 }, 0);
    expect(await subject.aggregate("sum")).toEqual({ cells: { b: 2 ** 30 } });
  },
};
