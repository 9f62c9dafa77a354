/**
 * An address as a signed 64-bit number. User addresses lie just above 0 and kernel addresses just below, so a double
 * holds both exactly, and a lookup needs no bigint.
 */
export type Address = number;

export const toAddress = (word: bigint): Address => Number(BigInt.asIntN(64, word));
export const addressWord = (address: Address): bigint => BigInt.asUintN(64, BigInt(address));
export const joinAddress = (high: number, low: number): Address => (high | 0) * 2 ** 32 + low;

export interface FunctionRange {
  name: string;
  start: Address;
  size: number;
}

/** The index of the last of `starts`, which are sorted, that is not above `address`; -1 if there is none. */
export function lastAtOrBelow(starts: ArrayLike<Address>, address: Address): number {
  let low = 0;
  let high = starts.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((starts[middle] ?? 0) <= address) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

export interface FunctionFinder {
  /** Returns the same object each time for one function. */
  find(address: Address): FunctionRange | undefined;
}

/** Finds the function at an address: the one with the highest start not above it, if it reaches that far. */
export class FunctionTable implements FunctionFinder {
  readonly functions: readonly FunctionRange[];
  private readonly starts: Float64Array;

  /** Of several that start at one address, the first is kept. Each is cut off where the next starts. */
  constructor(functions: readonly FunctionRange[]) {
    this.functions = functions
      .toSorted((a, b) => a.start - b.start)
      .filter(({ start }, i, sorted) => start !== sorted[i - 1]?.start)
      .map((range, i, sorted) => {
        const room = (sorted[i + 1]?.start ?? Infinity) - range.start;
        return range.size > room ? { ...range, size: room } : range;
      });
    this.starts = Float64Array.from(this.functions, ({ start }) => start);
  }

  find(address: Address): FunctionRange | undefined {
    const index = lastAtOrBelow(this.starts, address);
    const found = index < 0 ? undefined : this.functions[index];
    return found && address - found.start < found.size ? found : undefined;
  }
}

/** Lower-case hexadecimal, with no prefix. */
export type Hex = string;

/** A profile has millions, and a double or a bigint is several times as slow to print as two small integers. */
export function hexOf(address: Address): Hex {
  if (address < 0 || address >= 2 ** 53) return addressWord(address).toString(16);
  const [high, low] = [Math.floor(address / 2 ** 24), ((address % 2 ** 24) | 0).toString(16)];
  return high === 0 ? low : (high | 0).toString(16) + low.padStart(6, "0");
}

export const addressOf = (hex: Hex): Address => (hex.length <= 13 ? parseInt(hex, 16) : toAddress(BigInt(`0x${hex}`)));
