/** C types, described once: size, offsets, codec and static type all follow. Every target is little-endian. */

export interface CType<Value, Input = Value> {
  /** How `hitctl abi show` spells the type. */
  readonly label: string;
  readonly size: number;
  readonly align: number;
  read(buffer: Buffer, offset: number): Value;
  /** Throws a RangeError for a value that does not fit. */
  write(buffer: Buffer, offset: number, value: Input): void;
}

export type AnyType = CType<unknown, never>;
export type Infer<T> = T extends CType<infer Value, never> ? Value : never;
export type InputOf<T> = T extends CType<unknown, infer Input> ? Input : never;
export type Members = Record<string, AnyType>;
type Decoded<M extends Members> = { [Name in keyof M]: Infer<M[Name]> };
type Encodable<M extends Members> = { [Name in keyof M]?: InputOf<M[Name]> };

export interface Struct<M extends Members = Members> extends CType<Decoded<M>, Encodable<M>> {
  readonly members: M;
  readonly offsets: { readonly [Name in keyof M]: number };
  /** Members that are left out are zero. */
  encode(value?: Encodable<M>): Buffer;
  decode(buffer: Buffer, offset?: number): Decoded<M>;
}

function smallInteger(size: 1 | 2 | 4, signed: boolean): CType<number> {
  return {
    label: `${signed ? "i" : "u"}${size * 8}`,
    size,
    align: size,
    read: (buffer, offset) => (signed ? buffer.readIntLE(offset, size) : buffer.readUIntLE(offset, size)),
    write(buffer, offset, value) {
      // Buffer checks the range, but would truncate a fraction and store NaN as 0.
      if (!Number.isInteger(value)) throw new RangeError(`${value} is not an integer`);
      if (signed) buffer.writeIntLE(value, offset, size);
      else buffer.writeUIntLE(value, offset, size);
    },
  };
}

function wideInteger(signed: boolean): CType<bigint, bigint | number> {
  return {
    label: signed ? "i64" : "u64",
    size: 8,
    align: 8,
    read: (buffer, offset) => (signed ? buffer.readBigInt64LE(offset) : buffer.readBigUInt64LE(offset)),
    write(buffer, offset, value) {
      if (typeof value === "number" && !Number.isSafeInteger(value)) {
        throw new RangeError(`${value} is not an exact integer`);
      }
      if (signed) buffer.writeBigInt64LE(BigInt(value), offset);
      else buffer.writeBigUInt64LE(BigInt(value), offset);
    },
  };
}

export const u8 = smallInteger(1, false);
export const u16 = smallInteger(2, false);
export const u32 = smallInteger(4, false);
export const u64 = wideInteger(false);
export const i16 = smallInteger(2, true);
export const i32 = smallInteger(4, true);
export const i64 = wideInteger(true);

/** Raw bytes, or padding. A shorter value is followed by zeros. */
export function bytes(size: number): CType<Buffer, Uint8Array> {
  return {
    label: "bytes",
    size,
    align: 1,
    read: (buffer, offset) => buffer.subarray(offset, offset + size),
    write(buffer, offset, value) {
      if (value.length > size) throw new RangeError(`${value.length} bytes do not fit in ${size}`);
      buffer.fill(0, offset, offset + size).set(value, offset);
    },
  };
}

/** The bytes before the first NUL, or all of them. */
export function untilNul(buffer: Buffer): Buffer {
  const end = buffer.indexOf(0);
  return end < 0 ? buffer : buffer.subarray(0, end);
}

/** `char name[size]`, holding NUL-terminated UTF-8. */
export function chars(size: number): CType<string> {
  const raw = bytes(size);
  return {
    ...raw,
    read: (buffer, offset) => untilNul(raw.read(buffer, offset)).toString(),
    write(buffer, offset, value) {
      if (value.includes("\0")) throw new RangeError("a C string cannot hold NUL");
      raw.write(buffer, offset, Buffer.from(`${value}\0`));
    },
  };
}

export function array<Value, Input>(element: CType<Value, Input>, length: number): CType<Value[], readonly Input[]> {
  return {
    label: `${element.label}[${length}]`,
    size: element.size * length,
    align: element.align,
    read: (buffer, offset) => Array.from({ length }, (_, i) => element.read(buffer, offset + i * element.size)),
    write(buffer, offset, values) {
      if (values.length > length) throw new RangeError(`${values.length} elements do not fit in ${length}`);
      values.forEach((value, i) => element.write(buffer, offset + i * element.size, value));
    },
  };
}

export const alignUp = (size: number, alignment: number): number => Math.ceil(size / alignment) * alignment;

function composite<M extends Members>(members: M, label: "struct" | "union", isPacked: boolean): Struct<M> {
  const offsets: Record<string, number> = {};
  const placed: { name: string; type: AnyType; at: number }[] = [];
  let end = 0;
  let align = 1;
  for (const [name, type] of Object.entries(members)) {
    const memberAlign = isPacked ? 1 : type.align;
    const at = label === "union" ? 0 : alignUp(end, memberAlign);
    offsets[name] = at;
    placed.push({ name, type, at });
    end = Math.max(end, at + type.size);
    align = Math.max(align, memberAlign);
  }
  const size = alignUp(end, align);

  function read(buffer: Buffer, offset = 0): Decoded<M> {
    if (offset + size > buffer.length) throw new RangeError(`a ${label} of ${size} bytes is cut short`);
    const value: Record<string, unknown> = {};
    for (const { name, type, at } of placed) value[name] = type.read(buffer, offset + at);
    return value as Decoded<M>;
  }

  function write(buffer: Buffer, offset: number, value: Encodable<M>): void {
    for (const { name, type, at } of placed) {
      if (value[name] === undefined) continue;
      try {
        type.write(buffer, offset + at, value[name] as never);
      } catch (cause) {
        throw new RangeError(`${name}: ${(cause as Error).message}`, { cause });
      }
    }
  }

  function encode(value: Encodable<M> = {}): Buffer {
    const buffer = Buffer.alloc(size);
    write(buffer, 0, value);
    return buffer;
  }

  return { label, size, align, members, offsets: offsets as Struct<M>["offsets"], read, write, encode, decode: read };
}

export const struct = <M extends Members>(members: M): Struct<M> => composite(members, "struct", false);
export const packed = <M extends Members>(members: M): Struct<M> => composite(members, "struct", true);
export const union = <M extends Members>(members: M): Struct<M> => composite(members, "union", false);
export const packedUnion = <M extends Members>(members: M): Struct<M> => composite(members, "union", true);

/** One value of any type, in a buffer of its own. */
export function encodeValue<Input>(type: CType<unknown, Input>, value: Input): Buffer {
  const buffer = Buffer.alloc(type.size);
  type.write(buffer, 0, value);
  return buffer;
}
