/** BPF Type Format, in which the kernel describes its own types and functions. */
import { struct, u16, u32, u8 } from "./layout.ts";

export const BTF_MAGIC = 0xeb9f;

export const btfHeader = struct({
  magic: u16,
  version: u8,
  flags: u8,
  hdr_len: u32,
  type_off: u32,
  type_len: u32,
  str_off: u32,
  str_len: u32,
});

export const BtfKind = {
  INT: 1,
  PTR: 2,
  ARRAY: 3,
  STRUCT: 4,
  UNION: 5,
  ENUM: 6,
  TYPEDEF: 8,
  VOLATILE: 9,
  CONST: 10,
  RESTRICT: 11,
  FUNC: 12,
  FUNC_PROTO: 13,
  VAR: 14,
  DATASEC: 15,
  DECL_TAG: 17,
  TYPE_TAG: 18,
  ENUM64: 19,
} as const;

export const BTF_INT_SIGNED = 1 << 24;

/** The types of a task storage map, which the kernel makes only with a description: 1 for its key, 2 for its value. */
export function taskStorageTypes(valueSize: number): Buffer {
  const int = [1, BtfKind.INT << 24, 4, BTF_INT_SIGNED | 32];
  const arrayOfInt = [0, BtfKind.ARRAY << 24, 0, 1, 1, valueSize / 4];
  const types = Buffer.from(Uint32Array.of(...int, ...arrayOfInt).buffer);
  const strings = Buffer.from("\0int\0");
  const sections = { type_len: types.length, str_off: types.length, str_len: strings.length };
  const header = btfHeader.encode({ magic: BTF_MAGIC, version: 1, hdr_len: btfHeader.size, ...sections });
  return Buffer.concat([header, types, strings]);
}
