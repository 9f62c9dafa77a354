import editDistance from "leven";

/** Up to three of `known` that `wanted` may be a slip for, nearest first. */
export function nearNames(wanted: string, known: Iterable<string>): string[] {
  const plain = wanted.replace(/[*?]/g, "").toLowerCase().slice(0, 128);
  const tolerance = plain.length < 5 ? 1 : plain.length < 12 ? 2 : 3;
  const scored: [string, number][] = [];
  for (const name of new Set(known)) {
    const lower = name.toLowerCase();
    const extra = Math.abs(lower.length - plain.length);
    const distance = extra <= tolerance ? editDistance(plain, lower) : Infinity;
    if (distance <= tolerance) scored.push([name, distance]);
    else if (plain.length >= 3 && lower.includes(plain)) scored.push([name, tolerance + extra]);
  }
  return scored
    .sort((a, b) => a[1] - b[1])
    .slice(0, 3)
    .map(([name]) => name);
}

/** "did you mean a or b? ", to put before a hint; empty when nothing is near. */
export const didYouMean = (names: readonly string[]): string =>
  names.length > 0 ? `did you mean ${names.join(" or ")}? ` : "";
