import { existsSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest } from "../support/index.js";

const read = (path) => readFileSync(path, "utf8").trim();

kernelTest("the guest has more possible than online CPUs, kprobes, cgroup2 and CUSE", { guest: true }, () => {
  expect(read("/sys/devices/system/cpu/possible")).toBe("0-3");
  expect(read("/sys/devices/system/cpu/online")).toBe("0-1");
  const features = ["/sys/bus/event_source/devices/kprobe", "/sys/fs/cgroup/cgroup.procs", "/dev/cuse"];
  expect(features.filter((path) => !existsSync(path))).toEqual([]);
});
