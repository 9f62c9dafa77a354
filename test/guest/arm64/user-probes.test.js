import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { valuesOf } from "../../kernel/puppet.js";
import { summary } from "../../probes/support.js";
import { kernelTest, workload } from "../../support/index.js";

const probed = () => workload(join(import.meta.dirname, "probed.c"));

kernelTest("a marker's operands that are globals are read", async (box) => {
  expect((await box.sh(`readelf -n ${probed()}`)).stdout).toContain(":lo12:");
  const result = await box.json(["run", "-e", `usdt:${probed()}:app:globals`, "--by", "arg0,arg1", "--", probed()]);
  expect([valuesOf(result), result.exact]).toEqual([{ "-3,30": 1 }, true]);
});

kernelTest("libc is found without the loader's cache, and its function timed", async (box) => {
  expect(existsSync("/etc/ld.so.cache")).toBe(false);
  const probes = ["-e", "uretprobe:libc:getppid", "--filter", "ret > 0 && duration > 0"];
  expect(summary(await box.json(["run", ...probes, "--", probed()]))).toEqual([110]);
});

kernelTest("a forked child's returns are counted, or said to be missed", async (box) => {
  const count = async (env) =>
    summary(await box.json(["run", "-e", `uretprobe:${probed()}:hop`, "--", probed()], { env }));
  expect(await count({})).toEqual([110]);
  expect(await count({ HITCTL_BPF_DISABLE: "fentry" })).toEqual([10, "not_followed"]);
});
