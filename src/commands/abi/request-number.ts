import { HitctlError } from "../../common/errors.ts";

const STRACE_FORM = /^_IOC\(([\w|]+),\s*(\w+),\s*(\w+),\s*(\w+)\)$/;
const directionBits = new Map([
  ["_IOC_NONE", 0],
  ["_IOC_WRITE", 1],
  ["_IOC_READ", 2],
]);

const numberOf = (text = ""): number => (/^(0x[0-9a-f]{1,8}|\d{1,10})$/i.test(text) ? Number(text) : NaN);

function fromParts([, directions = "", ...fields]: RegExpExecArray): number {
  const [type = NaN, command = NaN, size = NaN] = fields.map(numberOf);
  const direction = [...new Set(directions.split("|"))].reduce(
    (sum, name) => sum + (directionBits.get(name) ?? NaN),
    0,
  );
  return type <= 0xff && command <= 0xff && size <= 0x3fff
    ? direction * 2 ** 30 + size * 2 ** 16 + type * 256 + command
    : NaN;
}

/** An ioctl request as strace and debuggers print it: a number, perhaps sign-extended, or `_IOC(...)`. */
export function parseRequestNumber(text: string): number {
  const parts = STRACE_FORM.exec(text.trim());
  const number = parts ? fromParts(parts) : numberOf(text.trim().replace(/^0xf{8}(?=[89a-f][0-9a-f]{7}$)/i, "0x"));
  if (number < 2 ** 32) return number;
  throw new HitctlError("USAGE", `'${text.slice(0, 80)}' is not an ioctl request number`, {
    hint: "write 0x40C0F684, or in quotes what strace prints: _IOC(_IOC_WRITE, 0xf6, 0x84, 0xc0)",
  });
}
