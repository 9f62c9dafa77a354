import { syscallTable } from "./syscall-table.ts";

/** In the order of the table's columns. */
const syscallAbis = ["x64", "i386", "arm64", "arm"] as const;
export type SyscallAbi = (typeof syscallAbis)[number];

/** `long` and `ulong` are as wide as a register; `str` points to a NUL-terminated string in user memory. */
export type ArgumentType = "i32" | "u32" | "u16" | "i64" | "u64" | "long" | "ulong" | "ptr" | "str";

export interface SyscallArgument {
  name: string;
  type: ArgumentType;
}

/** The words of one line of the table. */
export type SyscallEntry = readonly [name: string, ...columns: string[]];

const ARGUMENTS_COLUMN = 1 + syscallAbis.length;

const entryFrom = (line: string): SyscallEntry => line.split(" ") as [string, ...string[]];

let entries: SyscallEntry[] | undefined;

/** The calls of every ABI, sorted by name. */
export const syscallEntries = (): readonly SyscallEntry[] => (entries ??= syscallTable.split("\n").map(entryFrom));

/** Undefined if `abi` has no such call. */
export function syscallNumber(entry: SyscallEntry, abi: SyscallAbi): number | undefined {
  const column = entry[1 + syscallAbis.indexOf(abi)];
  return column === "-" ? undefined : Number(column);
}

/** In register order. */
export function syscallArguments(entry: SyscallEntry, abi: SyscallAbi): SyscallArgument[] {
  const exception = entry.find((column) => column.startsWith(`${abi}=`));
  const list = exception?.slice(abi.length + 1) ?? entry[ARGUMENTS_COLUMN];
  if (!list) return [];
  return list.split(",").map((argument) => {
    const [name = "", type] = argument.split(":");
    return { name, type: type as ArgumentType };
  });
}
