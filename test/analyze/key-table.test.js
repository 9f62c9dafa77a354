import { expect, test } from "vitest";
import { NumberList } from "../../src/features/profiler/analysis/key-table.ts";

test("a list's numbers survive its page becoming wide", () => {
  const list = new NumberList();
  list.add(1, 7);
  list.add(2, 65_535);
  list.add(2, 1);
  list.add(20_000, -(2 ** 40));
  expect([0, 1, 2, 20_000].map((index) => list.get(index))).toEqual([0, 7, 65_536, -(2 ** 40)]);
});
