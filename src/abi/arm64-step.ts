/** What an arm64 instruction does differently when it runs in another place than its own. */

export const BRK = Buffer.from("000020d4", "hex");

const is = (word: number, mask: number, pattern: number): boolean => (word & mask) >>> 0 === pattern;

/** False for a load from an address that is relative to it, an exclusive access, and a system call or other trap. */
export const canRunElsewhere = (word: number): boolean =>
  !is(word, 0x3b000000, 0x18000000) && !is(word, 0x3fa00000, 0x08000000) && !is(word, 0xff000000, 0xd4000000);

/** B and BL, B.cond, and the branches on a register's value or bit. */
export const isRelativeBranch = (word: number): boolean =>
  is(word, 0x7c000000, 0x14000000) || is(word, 0xff000000, 0x54000000) || is(word, 0x7c000000, 0x34000000);

/** The register that the instruction has filled from its address `at`, and what to add to it for the address `own`. */
export function addressTaken(word: number, at: number, own: number): { register: string; error: number } | undefined {
  const pageOf = (address: number): number => address - (address % 4096);
  const isCall = is(word, 0xfc000000, 0x94000000) || is(word, 0xfeff0000, 0xd63f0000);
  if (isCall) return { register: "x30", error: own - at };
  if (!is(word, 0x1f000000, 0x10000000) || (word & 31) === 31) return undefined;
  return { register: `x${word & 31}`, error: word >>> 31 ? pageOf(own) - pageOf(at) : own - at };
}
