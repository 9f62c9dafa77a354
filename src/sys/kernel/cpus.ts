import { readFileSync } from "node:fs";

/** Expands a list such as `0-3,8`. */
export function parseRanges(text: string): number[] {
  return (text.match(/[\d-]+/g) ?? []).flatMap((range) => {
    const [first = 0, last = first] = range.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

const cpuList = (which: "possible" | "online"): number[] =>
  parseRanges(readFileSync(`/sys/devices/system/cpu/${which}`, "latin1"));

let possible: number | undefined;

/** Per-CPU values span the CPUs that could ever come online. */
export const possibleCpuCount = (): number => (possible ??= Math.max(...cpuList("possible")) + 1);

export const onlineCpus = (): number[] => cpuList("online");
