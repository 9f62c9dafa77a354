import { expect } from "vitest";

export const keyCases = {
  async "zeros: run shows a known key that did not fire"(subject) {
    const report = await subject.run([...subject.events("a", "b", "never"), "--zeros"], { a: 3, b: 5 });
    expect(report).toEqual({ cells: { a: 3, b: 5, never: 0 } });
  },

  async "zeros: run shows no absent key as 0 once hits were dropped"(subject) {
    const flags = [...subject.events("a", "b", "never"), "--max-keys", 1, "--zeros"];
    // A tracer that gives only totals cannot tell which key came first.
    expect(await subject.run(flags, { a: 3, b: 5 })).toBeOneOf([
      { cells: { a: 3 }, dropped: 5, caveats: ["dropped"] },
      { cells: { b: 5 }, dropped: 3, caveats: ["dropped"] },
    ]);
  },

  async "keys: zeros, --key and --cpu, through a partial and a whole reset"(subject) {
    const target = await subject.target();
    await subject.create("keys", ...subject.events("a", "b", "never"), ...target.scope);
    expect(await subject.aggregate("keys", "--zeros")).toEqual({ cells: { a: 0, b: 0, never: 0 } });
    await target.hit({ a: 3, b: 20 }, 0);
    await target.hit({ a: 4, b: 50 }, 1);
    const glob = `*${subject.probes.b.slice(2, -1)}?`;
    expect(await subject.read("keys", "--key", glob, "--cpu", 1)).toEqual({ cells: { "b@1": 50 } });

    expect(await subject.aggregate("keys", "--key", glob, "--reset")).toEqual({ cells: { b: 70 } });
    await target.hit({ b: 1 }, 1);
    expect(await subject.read("keys")).toEqual({ cells: { "a@0": 3, "a@1": 4, "b@1": 1 } });
    expect(await subject.aggregate("keys", "--reset")).toEqual({ cells: { a: 7, b: 1 } });
    expect(await subject.aggregate("keys", "--zeros")).toEqual({ cells: { a: 0, b: 0, never: 0 } });
  },

  async "keys: zeros has the key of an event that the filter rejects"(subject) {
    const target = await subject.target();
    const filter = ["--filter", `event == "${subject.probes.a}"`];
    await subject.create("filtered", ...subject.events("a", "b"), ...filter, ...target.scope);
    await target.hit({ a: 3, b: 5 });
    expect(await subject.aggregate("filtered", "--zeros")).toEqual({ cells: { a: 3, b: 0 } });
  },

  async "keys: hits past --max-keys are dropped, and a reset frees room"(subject) {
    const target = await subject.target();
    await subject.create("room", "--max-keys", 1, ...subject.events("a", "b", "never"), ...target.scope);
    await target.hit({ a: 3 });
    expect(await subject.aggregate("room", "--zeros")).toEqual({ cells: { a: 3, b: 0, never: 0 } });

    await target.hit({ b: 5, a: 1 });
    const dropped = { dropped: 5, caveats: ["dropped"] };
    expect(await subject.aggregate("room", "--key", subject.probes.a, "--reset")).toEqual({
      cells: { a: 4 },
      ...dropped,
    });
    // The partial reset has freed a key, and kept `dropped`: any absent key may be that of the dropped hits.
    await target.hit({ b: 7 });
    expect(await subject.aggregate("room", "--zeros", "--reset")).toEqual({ cells: { b: 7 }, ...dropped });
    await target.hit({ a: 2 });
    expect(await subject.aggregate("room", "--zeros")).toEqual({ cells: { a: 2, b: 0, never: 0 } });
  },

  async "keys: a --key that may have missed a cut or unreadable key is not exact"(subject) {
    const target = await subject.target();
    await subject.create("paths", ...subject.adapter.stringKey, ...target.scope);
    const selected = async (...flags) => {
      const { total, exact } = JSON.parse(await subject.counter("aggregate", "paths", ...flags));
      return { total, exact };
    };
    await target.order("chdir /missing/short.log", `chdir /missing/${"a/".repeat(150)}long.log`);
    expect(await selected("--key", "*.log")).toEqual({ total: 1, exact: false });
    // However the cut key went on, the first of these globs matches it and the second does not.
    expect(await selected("--key", "/missing/*")).toEqual({ total: 2, exact: true });
    expect(await selected("--key", "/missing/s*")).toEqual({ total: 1, exact: true });
    expect(await selected("--key", "*.log", "--reset")).toEqual({ total: 1, exact: false });
    expect(await selected("--reset")).toEqual({ total: 1, exact: true });

    await target.order("chdir /missing/short.log", "chdir null");
    expect(await selected("--key", "*.log")).toEqual({ total: 1, exact: false });
    expect(await selected("--key", "*")).toEqual({ total: 2, exact: true });
  },
};
