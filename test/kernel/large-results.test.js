/** Counters that are too large to be mapped, walked or deleted in one step. */
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest } from "../support/index.js";
import { call, startPuppet, string, valuesOf } from "./puppet.js";

kernelTest("a large indexed counter is read, filled with zeros and reset in all its parts", async (box) => {
  const [puppet, size] = [await startPuppet(box), 200_003];
  const rule = ["-e", "syscall:getppid", "--index", "arg0", "--pid", puppet.pid];
  await box.ok(["counter", "create", "c", "--size", size, ...rule]);
  const hits = { 0: 1, 87_381: 2, 87_382: 3, 150_001: 4, [size - 1]: 5 };
  await puppet.tell(...Object.entries(hits).map(([index, count]) => call(count, "getppid", index)));
  await box.ok(["counter", "add", "c", "--index", "199999", "--value", "-7"]);
  const values = { ...hits, 199_999: -7 };
  const aggregate = (...flags) => box.json(["counter", "aggregate", "c", ...flags]);

  await box.ok(["export", "--zeros", "--json", "-o", box.path("all.json")]);
  const [{ rows }] = JSON.parse(readFileSync(box.path("all.json"), "utf8")).counters;
  expect(rows.length).toBe(size);
  expect(rows.filter(({ index, value }, i) => index[0] !== i || value !== (values[i] ?? 0))).toEqual([]);
  const top = await aggregate("--zeros", "--sort", "value", "--limit", "7");
  expect([top.total, top.rows.map(({ index }) => index[0])]).toEqual([8, [size - 1, 150_001, 87_382, 87_381, 0, 1, 2]]);
  const global = await box.json(["counter", "read", "c", "--zeros", "--cpu", "-1", "--limit", "2"]);
  expect(global).toMatchObject({ total: -7, rows: [0, 1].map((at) => ({ index: [at], cpu: -1, value: 0 })) });

  expect(valuesOf(await aggregate("--index", "150001", "--reset"))).toEqual({ 150_001: 4 });
  delete values[150_001];
  expect(valuesOf(await aggregate("--reset"))).toEqual(values);
  expect((await aggregate()).rows).toEqual([]);
});

kernelTest("a reset takes just the selected keys from among many wide ones", async (box) => {
  const [puppet, count] = [await startPuppet(box), 12_000];
  // Eight strings make a key of 2 KiB, so that these keys take more than one deletion.
  const by = Array.from({ length: 7 }, (_, i) => `path(${i + 900})`);
  const rule = ["-e", "syscall:access", "--by", ["filename", ...by].join(), "--pid", puppet.pid];
  await box.ok(["counter", "create", "c", "--max-keys", count, ...rule]);
  await puppet.tell(
    ...Array.from({ length: count }, (_, n) => call(1, "access", string(`/${n % 10 ? "a" : "b"}${n}`), 0)),
  );
  const clear = async (...flags) => (await box.json(["counter", "clear", "c", ...flags])).cleared;
  expect(await clear("--key", "/a*")).toBe(0.9 * count);
  const { rows } = await box.json(["counter", "aggregate", "c"]);
  const left = Array.from({ length: count / 10 }, (_, n) => `/b${10 * n}`).sort();
  expect(rows.map(({ key }) => key.filename)).toEqual(left);
  expect([await clear(), await clear()]).toEqual([left.length, 0]);
});

kernelTest("the keys of a failed reset are read together with those that come after it", async (box) => {
  const [puppet, count] = [await startPuppet(box), 40_000];
  await box.ok([
    "counter",
    "create",
    "c",
    "-e",
    "syscall:getppid",
    "--by",
    "arg0",
    "--max-keys",
    count + 1,
    "--pid",
    puppet.pid,
  ]);
  await puppet.tell(...Array.from({ length: count }, (_, n) => call(1, "getppid", n)));
  const failed = await box.run(["counter", "aggregate", "c", "--reset", "--flamegraph", box.path("no-stacks.html")]);
  expect(failed.status).not.toBe(0);
  await puppet.tell(call(2, "getppid", 7), call(5, "getppid", count));
  const top = await box.json(["counter", "aggregate", "c", "--limit", "3"]);
  expect([top.total, valuesOf(top)]).toEqual([count + 7, { [count]: 5, 7: 3, 0: 1 }]);
  expect((await box.json(["counter", "clear", "c"])).cleared).toBe(count + 1);
  expect((await box.json(["counter", "aggregate", "c"])).total).toBe(0);
});
