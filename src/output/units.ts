/** Times and sizes for people to read. CSV and JSON have the plain numbers. */
import type { Unit } from "../counting/units.ts";

const scales: Record<Unit, { step: number; names: readonly string[] }> = {
  nanoseconds: { step: 1000, names: ["ns", "us", "ms", "s"] },
  bytes: { step: 1024, names: ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] },
};

/** Such as `512ns`, `1.2ms` or `4.0KiB`. A size below 0 is an error number, and has no unit. */
export function unitText(value: bigint | number, unit: Unit): string {
  let scaled = Number(value);
  const plain = String(Number(scaled.toFixed(1)));
  if (unit === "bytes" && scaled < 0) return typeof value === "bigint" ? String(value) : plain;
  const { step, names } = scales[unit];
  let power = 0;
  // By the rounded number, so that 999,990ns is 1.0ms and not 1000.0us.
  for (; power < names.length - 1 && Math.abs(Number(scaled.toFixed(1))) >= step; power++) scaled /= step;
  return `${power === 0 ? plain : scaled.toFixed(1)}${names[power]}`;
}
