/** Code that writes numbers and IP addresses as text. It has hardly a branch, so the verifier follows it once. */
import {
  add,
  and,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMapValue,
  lsh,
  mov,
  mul,
  neg,
  or,
  rsh,
  store,
  sub,
  type Listing,
  type Register,
} from "../../../../abi/bpf-instructions.ts";
import type { Environment } from "../frame.ts";
import { AREA, CURSOR, writeText } from "./builder.ts";

const GROUPS = 8;
const HEX_DIGITS = "0123456789abcdef";

/** An entry of the table has a bit for each group that is shown, one for each that a colon follows, and one for a first colon. */
const Bit = { shown: 0, colon: GROUPS, firstColon: 2 * GROUPS };
const ENTRY_SIZE = 4;

/** For each set of groups that are 0, how RFC 5952 writes them: the first of the longest runs, if of two or more, is `::`. */
function compressionTable(): Buffer {
  const entries = Uint32Array.from({ length: 1 << GROUPS }, (_, zeros) => {
    let [first, length] = [GROUPS, 1];
    for (let from = 0; from < GROUPS; from++) {
      let run = 0;
      while ((zeros >> (from + run)) & 1) run++;
      if (run > length) [first, length] = [from, run];
    }
    const shown = ~(((1 << length) - 1) << first) & 0xff;
    const colons = ((shown & 0x7f) | (1 << first)) & 0xff;
    return (shown << Bit.shown) | (colons << Bit.colon) | (Number(first === 0) << Bit.firstColon);
  });
  return Buffer.concat([Buffer.from(HEX_DIGITS), Buffer.from(entries.buffer)]);
}

const oneUnlessZero = (register: Register): Listing => [neg(register), rsh(register, 63)];

/** Leaves in r0 the 16 bits in network order at that offset in the area. */
export const loadBigEndian = (offset: number): Listing => [
  [load(1, "r0", AREA, offset), lsh("r0", 8)],
  [load(1, "r1", AREA, offset + 1), or("r0", "r1")],
];

/** Writes the number in r0, which has at most 16 bits. The cursor does not move past a leading 0. */
export function writeDecimal(digits: 3 | 5): Listing {
  const places = [10_000, 1000, 100, 10].slice(5 - digits).map((power) => [
    // For so small a number, this product is the exact quotient.
    [mov("r1", "r0"), mul("r1", Math.ceil(2 ** 32 / power)), rsh("r1", 32), or("r2", "r1")],
    [mov("r3", "r1"), mul("r3", power), sub("r0", "r3"), add("r1", 0x30), store(1, CURSOR, 0, "r1")],
    [mov("r1", "r2"), oneUnlessZero("r1"), add(CURSOR, "r1")],
  ]);
  return [mov("r2", 0), places, add("r0", 0x30), store(1, CURSOR, 0, "r0"), add(CURSOR, 1)];
}

/** Writes the address that is at that offset in the area. */
export const writeIpv4 = (offset: number): Listing =>
  [0, 1, 2, 3].map((byte) => [byte > 0 && writeText("."), load(1, "r0", AREA, offset + byte), writeDecimal(3)]);

/** Writes the address that is at that offset in the area. */
export function writeIpv6(offset: number, environment: Environment): Listing {
  const [TABLE, ENTRY] = ["r4", "r5"] as const;
  const groups = Array.from({ length: GROUPS }, (_, group) => group);
  const advanceIf = (bit: number): Listing => [mov("r1", ENTRY), rsh("r1", bit), and("r1", 1), add(CURSOR, "r1")];
  const colonIf = (bit: number): Listing => [store(1, CURSOR, 0, 0x3a), advanceIf(bit)];
  const digit = (shift: number): Listing => [
    [mov("r1", "r0"), rsh("r1", shift), mov("r2", "r1"), and("r2", 0xf), add("r2", TABLE)],
    [load(1, "r2", "r2", 0), store(1, CURSOR, 0, "r2")],
  ];
  const [unmapped, done] = [new Label(), new Label()];
  return [
    [load(8, "r0", AREA, offset), jumpIf("r0", "!=", 0, unmapped)],
    [load(4, "r0", AREA, offset + 8), loadConstant("r1", 0xffff0000n), jumpIf("r0", "!=", "r1", unmapped)],
    [writeText("::ffff:"), writeIpv4(offset + 12), jump(done)],
    [unmapped, loadMapValue(TABLE, environment.constants(compressionTable())), mov(ENTRY, 0)],
    groups.map((group) => [
      [load(2, "r0", AREA, offset + 2 * group), sub("r0", 1), rsh("r0", 63)],
      // The verifier of Linux 6.1 knows the bounds of a sum, but not those of an OR.
      [lsh("r0", group), add(ENTRY, "r0")],
    ]),
    [mul(ENTRY, ENTRY_SIZE), add(ENTRY, TABLE), load(ENTRY_SIZE, ENTRY, ENTRY, HEX_DIGITS.length)],
    colonIf(Bit.firstColon),
    groups.map((group) => [
      loadBigEndian(offset + 2 * group),
      [12, 8, 4].map((shift) => [digit(shift), oneUnlessZero("r1"), add(CURSOR, "r1")]),
      [digit(0), advanceIf(Bit.shown + group), colonIf(Bit.colon + group)],
    ]),
    done,
  ];
}
