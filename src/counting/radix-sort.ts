/** Stable sorts of row numbers by integers in typed arrays. Comparing a million rows would take ten times as long. */
import { gather, type Integers } from "../common/typed-arrays.ts";

export const DIGITS = 256;

export class RadixSorter {
  readonly digits: Uint8Array;
  /** The digits side by side, where more of them stay in the CPU's cache than among their integers. */
  private readonly byRow: Uint8Array;
  private readonly spare: Uint32Array;
  private readonly places = new Uint32Array(DIGITS);

  /** For a table of `length` rows. */
  constructor(length: number) {
    this.digits = new Uint8Array(length);
    this.byRow = new Uint8Array(length);
    this.spare = new Uint32Array(length);
  }

  /** Sorts `order` in place by unsigned integers, one for each row. Rows that tie stay in the order that they have. */
  sort(order: Uint32Array, integers: Integers, descending = false): void {
    if (order.length < 2) return;
    const [bytes, width] = [new Uint8Array(integers.buffer), integers.BYTES_PER_ELEMENT];
    const used = usedBits(bytes, width, this.digits.length);
    for (let byte = 0; byte < width; byte++) {
      if (used[byte] !== 0) this.sortByByte(order, bytes.subarray(byte), width, descending ? DIGITS - 1 : 0);
    }
  }

  private sortByByte(order: Uint32Array, bytes: Uint8Array, width: number, flip: number): void {
    const { digits, byRow } = this;
    for (let row = 0; row < byRow.length; row++) byRow[row] = (bytes[row * width] as number) ^ flip;
    gather(byRow, order, digits);
    this.distribute(order);
  }

  /** Sorts `order` by `digits`, which has one for each of its places. Returns where the rows of each digit end. */
  distribute(order: Uint32Array): Uint32Array {
    const { digits, spare, places } = this;
    const { length } = order;
    places.fill(0);
    for (let i = 0; i < length; i++) (places[digits[i] as number] as number)++;
    for (let digit = 0, place = 0; digit < DIGITS; digit++) {
      const count = places[digit] as number;
      places[digit] = place;
      place += count;
    }
    for (let i = 0; i < length; i++) spare[(places[digits[i] as number] as number)++] = order[i] as number;
    order.set(spare.subarray(0, length));
    return places;
  }
}

/** For each byte of the integers, the bits that are set in any of them. A byte with none needs no pass. */
function usedBits(bytes: Uint8Array, width: number, rows: number): Uint8Array {
  if (width === 1) return Uint8Array.of(DIGITS - 1);
  const halves = new Int32Array(bytes.buffer, 0, (rows * width) / 4);
  const [set, last] = [new Int32Array(2), width / 4 - 1];
  for (let i = 0; i < halves.length; i++) (set[i & last] as number) |= halves[i] as number;
  return new Uint8Array(set.buffer);
}
