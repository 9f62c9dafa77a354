import { readFileSync } from "node:fs";

function cpuList(which: "possible" | "online"): number[] {
  const ranges = readFileSync(`/sys/devices/system/cpu/${which}`, "latin1").trim().split(",");
  return ranges.flatMap((range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

let possible: number | undefined;

/** Per-CPU values span the CPUs that could ever come online. */
export const possibleCpuCount = (): number => (possible ??= Math.max(...cpuList("possible")) + 1);

export const onlineCpus = (): number[] => cpuList("online");
