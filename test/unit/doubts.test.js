import { expect, test } from "vitest";
import { lossCaveats } from "../../src/backends/bpf/attach/skips.ts";
import { notFollowedCaveats } from "../../src/backends/lttng/kernel/counters/side-counts.ts";
import { doubtsAmong, withEarlierDoubts } from "../../src/objects/doubts.ts";

const control = (count) => ({ read: () => count });

test("a doubt that carries a count is given once, with its latest count", () => {
  const counting = (count) => [...lossCaveats(count, control(count), 0n), ...notFollowedCaveats(count)];
  expect(withEarlierDoubts(counting(12_345n), counting(1n))).toEqual(counting(12_345n));
  expect(withEarlierDoubts([], counting(2n))).toEqual(counting(2n));
});

test("notes and caveats about one read are not kept, nor more than 16 of a code", () => {
  const passing = ["calls_deferred", "keys_undecided", "cells_merged", "overflow", "file_unused", "cgroup_gone"];
  expect(doubtsAmong(passing.map((code) => ({ code, message: code })))).toEqual([]);
  const files = Array.from({ length: 20 }, (_, i) => ({ code: "file_changed", message: `/bin/${i} has changed` }));
  const skipped = lossCaveats(1n, control(0n), 0n);
  expect(doubtsAmong([...files, ...skipped])).toEqual([...files.slice(0, 16), ...skipped]);
});
