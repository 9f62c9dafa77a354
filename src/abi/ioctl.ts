import type { AnyType } from "./layout.ts";

/** Seen from the caller, as in `_IOR` and `_IOW`: "read" fills the argument, "write" hands it to the kernel. */
export type Direction = "none" | "read" | "write" | "read-write";

export interface IoctlRequest<Argument extends AnyType | undefined = AnyType | undefined> {
  /** Unsigned, 32 bits. */
  readonly number: number;
  readonly direction: Direction;
  readonly argument: Argument;
}

export interface RequestGroup {
  none(command: number): IoctlRequest<undefined>;
  read<T extends AnyType>(command: number, argument: T): IoctlRequest<T>;
  write<T extends AnyType>(command: number, argument: T): IoctlRequest<T>;
  readWrite<T extends AnyType>(command: number, argument: T): IoctlRequest<T>;
}

const encodings = {
  linux: { maxSize: 0x3fff, none: 0, write: 0x40000000, read: 0x80000000, "read-write": 0xc0000000 },
  bsd: { maxSize: 0x1fff, none: 0x20000000, write: 0x80000000, read: 0x40000000, "read-write": 0xc0000000 },
};

/** The requests of one driver, whose type byte is `group`. */
export function requestGroup(system: keyof typeof encodings, group: number): RequestGroup {
  const encoding = encodings[system];
  function request<T extends AnyType | undefined>(direction: Direction, command: number, argument: T): IoctlRequest<T> {
    const size = argument?.size ?? 0;
    if (size > encoding.maxSize || command > 0xff || group > 0xff) {
      throw new RangeError(`request ${command} with ${size} bytes has no ${system} encoding`);
    }
    return { number: (encoding[direction] | (size << 16) | (group << 8) | command) >>> 0, direction, argument };
  }
  return {
    none: (command) => request("none", command, undefined),
    read: (command, argument) => request("read", command, argument),
    write: (command, argument) => request("write", command, argument),
    readWrite: (command, argument) => request("read-write", command, argument),
  };
}
