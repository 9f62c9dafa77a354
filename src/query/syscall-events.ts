import {
  syscallArguments,
  syscallEntries,
  syscallNumber,
  type ArgumentType,
  type SyscallAbi,
  type SyscallEntry,
} from "../abi/syscalls.ts";
import {
  addressType,
  integerType,
  stringType,
  withNaming,
  type EventField,
  type EventInfo,
  type FieldType,
} from "./event.ts";
import { anyGlobMatcher } from "./glob.ts";
import { openFlagsNaming, signalNaming, syscallNamings } from "./naming/linux.ts";
import { groupNaming, userNaming } from "./naming/machine.ts";
import type { Naming } from "./naming/naming.ts";
import { membersOf } from "./syscall-groups.ts";

export interface SyscallField extends EventField {
  /**
   * A number is an argument register, 0 to 5; for a string it holds the user address. "unavailable" reads as
   * unreadable: calls that are matched together with this one have the field, but no register of this one holds it.
   */
  source: number | "ret" | "nr" | "unavailable";
}

export interface SyscallEvent extends EventInfo<SyscallField> {
  /** "compat" is a 32-bit call; only the low half of each register counts. */
  abi: "native" | "compat";
  /** Undefined for the event `unknown`, which stands for every number that has no name. */
  number: number | undefined;
}

type SyscallProbe = { kind: "syscall" | "syscall-exit"; name: string };
type Signature = Pick<SyscallEvent, "fields" | "args">;

const UNKNOWN = "unknown";
const REGISTERS = [0, 1, 2, 3, 4, 5];

const abisByArchitecture: Record<string, SyscallAbi[]> = { x64: ["x64", "i386"], arm64: ["arm64", "arm"] };

/** For each 32-bit ABI, that of the kernel which runs its programs. */
const nativeAbis: Partial<Record<SyscallAbi, SyscallAbi>> = { i386: "x64", arm: "arm64" };
const wordBits = (abi: SyscallAbi): 32 | 64 => (nativeAbis[abi] ? 32 : 64);

/** The kernel also says `umount` and `sendfile64`, but in unistd.h those are calls of their own. */
const kernelSpellings = new Map(["stat", "lstat", "fstat", "uname"].map((name) => [`new${name}`, name]));

function fieldTypes(word: 32 | 64): Record<ArgumentType, FieldType> {
  return {
    u16: integerType(16, false),
    i32: integerType(32, true),
    u32: integerType(32, false),
    i64: integerType(64, true),
    u64: integerType(64, false),
    long: integerType(word, true),
    ulong: integerType(word, false),
    ptr: { ...addressType, bits: word },
    str: stringType,
  };
}

/** By a call's name and its argument's. */
const argumentNamings: [RegExp, Naming][] = [
  [/^(?!rseq )\w+ sig$/, signalNaming],
  [/^(open|openat|open_by_handle_at) flags$|^mq_open oflag$/, openFlagsNaming],
  [/ ([res]?uid|user)$/, userNaming],
  [/ ([res]?gid|group)$/, groupNaming],
];

/** The type of a call's argument, with what `name()` makes of it. */
export function namedArgument(call: string, name: string, type: FieldType): FieldType {
  if (type.kind !== "integer" || type.display) return type;
  return { ...type, naming: () => argumentNamings.find(([pattern]) => pattern.test(`${call} ${name}`))?.[1] };
}

function namedFields(entry: SyscallEntry | undefined, abi: SyscallAbi): SyscallField[] {
  const types = fieldTypes(wordBits(abi));
  const named = entry ? syscallArguments(entry, abi) : [];
  return named.map(({ name, type }, source) => ({
    name,
    type: namedArgument(entry?.[0] ?? UNKNOWN, name, types[type]),
    source,
  }));
}

/** A 32-bit call has the fields of its native form, and every call that `open*` matches has a `filename`. */
function borrowedFields(entry: SyscallEntry | undefined, abi: SyscallAbi): EventField[] {
  if (entry?.[0] === "open_by_handle_at") return [{ name: "filename", type: stringType }];
  const native = nativeAbis[abi];
  return native && entry && syscallNumber(entry, native) !== undefined ? namedFields(entry, native) : [];
}

function signatureOf(entry: SyscallEntry | undefined, abi: SyscallAbi, ret: SyscallField | undefined): Signature {
  const named = namedFields(entry, abi);
  const word = integerType(wordBits(abi), true);
  const unavailable = borrowedFields(entry, abi)
    .filter(({ name }) => !named.some((field) => field.name === name))
    .map((field): SyscallField => ({ ...field, source: "unavailable" }));
  const number: SyscallField = {
    name: "syscall_nr",
    type: withNaming(integerType(32, true), syscallNamings[abi]),
    source: "nr",
  };
  return {
    fields: [...named, ...unavailable, ...(ret ? [ret] : []), number],
    args: REGISTERS.map((source) => named[source] ?? { name: `arg${source}`, type: word, source }),
  };
}

/** Fields are built on first use, because `run` starts with every call and most often needs none. */
class LazySyscallEvent implements SyscallEvent {
  readonly name: string;
  readonly shortName: string;
  readonly abi: SyscallEvent["abi"];
  readonly #entry: SyscallEntry | undefined;
  readonly #table: SyscallAbi;
  #signature: Signature | undefined;

  constructor(
    readonly provider: SyscallProbe["kind"],
    entry: SyscallEntry | undefined,
    table: SyscallAbi,
    readonly number: number | undefined,
    readonly ret: SyscallField | undefined,
  ) {
    this.shortName = entry?.[0] ?? UNKNOWN;
    this.name = `${provider}:${this.shortName}`;
    this.abi = nativeAbis[table] ? "compat" : "native";
    this.#entry = entry;
    this.#table = table;
  }

  get fields(): readonly SyscallField[] {
    return (this.#signature ??= signatureOf(this.#entry, this.#table, this.ret)).fields;
  }

  get args(): readonly SyscallField[] {
    return (this.#signature ??= signatureOf(this.#entry, this.#table, this.ret)).args;
  }
}

/**
 * One event for each name that `probe` matches in each ABI that has it: the native ones by name, then the compat ones.
 * `fields` and `args` are getters, so spreading an event leaves them out.
 */
export function syscallEvents(probe: SyscallProbe, architecture: string = process.arch): SyscallEvent[] {
  const { name } = probe;
  const matches = anyGlobMatcher(name.startsWith("@") ? membersOf(name) : [kernelSpellings.get(name) ?? name]);
  const entries = syscallEntries().filter((entry) => matches(entry[0]));
  const events: SyscallEvent[] = [];
  for (const abi of abisByArchitecture[architecture] ?? []) {
    const type = integerType(wordBits(abi), true);
    const ret: SyscallField | undefined = probe.kind === "syscall" ? undefined : { name: "ret", type, source: "ret" };
    for (const entry of entries) {
      const number = syscallNumber(entry, abi);
      if (number !== undefined) events.push(new LazySyscallEvent(probe.kind, entry, abi, number, ret));
    }
    if (matches(UNKNOWN)) events.push(new LazySyscallEvent(probe.kind, undefined, abi, undefined, ret));
  }
  return events;
}

/** The kernel's trampolines for user probes make these calls in a program's name, so they never count as its own. */
export const isTrampolineCall = ({ shortName }: SyscallEvent): boolean =>
  shortName === "uretprobe" || shortName === "uprobe";

/** Every name that a probe can match, `unknown` last. */
export function syscallNames(architecture: string = process.arch): string[] {
  const abis = abisByArchitecture[architecture] ?? [];
  const entries = syscallEntries().filter((entry) => abis.some((abi) => syscallNumber(entry, abi) !== undefined));
  return [...entries.map(([name]) => name), UNKNOWN];
}
