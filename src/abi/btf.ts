/** BPF Type Format, in which the kernel describes its own types and functions. */
import type { Assembled } from "./bpf-instructions.ts";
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

const INT_ID = 1;

/** A description in the making. Its first type is `int`. */
class Description {
  private readonly types = [[1, BtfKind.INT << 24, 4, BTF_INT_SIGNED | 32]];
  private strings = "\0int\0";

  /** Where the name is among the strings. */
  name(text: string): number {
    this.strings += `${text}\0`;
    return this.strings.length - text.length - 1;
  }

  /** Gives the new type's id. `count` is that of its members, or a function's linkage. */
  add(name: number, kind: number, count: number, ...rest: number[]): number {
    return this.types.push([name, (kind << 24) | count, ...rest]);
  }

  addBytes(size: number): number {
    return this.add(0, BtfKind.ARRAY, 0, 0, INT_ID, INT_ID, size / 4);
  }

  encode(): Buffer {
    const types = Buffer.from(Uint32Array.from(this.types.flat()).buffer);
    const sections = { type_len: types.length, str_off: types.length, str_len: this.strings.length };
    const header = btfHeader.encode({ magic: BTF_MAGIC, version: 1, hdr_len: btfHeader.size, ...sections });
    return Buffer.concat([header, types, Buffer.from(this.strings)]);
  }
}

/** The types of a task storage map, which the kernel makes only with a description: 1 for its key, 2 for its value. */
export function taskStorageTypes(valueSize: number): Buffer {
  const description = new Description();
  description.addBytes(valueSize);
  return description.encode();
}

/** The types of a program and its routines, which is how the kernel learns that some are global, and each one's slot and id. */
export function routineTypes(name: string, routines: Assembled["routines"]): { types: Buffer; functions: Uint32Array } {
  const description = new Description();
  const nameAt = description.name(name);
  const functions = [{ slot: 0, global: undefined }, ...routines].flatMap(({ slot, global }) => {
    const memory = global && description.add(0, BtfKind.PTR, 0, description.addBytes(global.memoryBytes));
    const parameters = memory ? [memory, ...Array<number>(global.numbers).fill(INT_ID)] : [];
    const named = parameters.flatMap((type) => [nameAt, type]);
    const prototype = description.add(0, BtfKind.FUNC_PROTO, parameters.length, INT_ID, ...named);
    return [slot, description.add(nameAt, BtfKind.FUNC, Number(global !== undefined), prototype)];
  });
  return { types: description.encode(), functions: Uint32Array.from(functions) };
}
