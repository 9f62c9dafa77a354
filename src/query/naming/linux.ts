/** The names that Linux gives numbers on every machine. */
import { linuxErrnoName, linuxErrnoNumber, MAX_ERRNO } from "../../abi/errno.ts";
import { openFlags, signalNames } from "../../abi/named-numbers.ts";
import { syscallEntries, syscallNumber, type SyscallAbi } from "../../abi/syscalls.ts";
import { fixedNaming, parseNumber, remembered, type Naming } from "./naming.ts";

const signals = (): [bigint, string][] => signalNames.map((name, i) => [BigInt(i + 1), name]);

export const signalNaming = fixedNaming("signal", signals);

/** Inside the kernel, an error's number is most often negative. */
export const errnoNaming = fixedNaming("errno", () =>
  Array.from({ length: MAX_ERRNO }, (_, i) => i + 1).flatMap((errno): [bigint, string][] => {
    const name = linuxErrnoName(errno);
    return name
      ? [
          [BigInt(errno), name],
          [BigInt(-errno), `-${name}`],
        ]
      : [];
  }),
);

const syscallNaming = (abi: SyscallAbi): Naming => ({
  ...fixedNaming(`system call of ${abi}`, () =>
    syscallEntries().flatMap((entry): [bigint, string][] => {
      const number = syscallNumber(entry, abi);
      return number === undefined ? [] : [[BigInt(number), entry[0]]];
    }),
  ),
  knowsElsewhere: (matches) => syscallEntries().some(([name]) => matches(name)),
});

export const syscallNamings = {
  x64: syscallNaming("x64"),
  i386: syscallNaming("i386"),
  arm64: syscallNaming("arm64"),
  arm: syscallNaming("arm"),
};

const flagGroups = remembered(() => openFlags(process.arch));

const constants = remembered(() => {
  const named = [...signals(), ...flagGroups().flatMap(({ names }) => names)];
  return new Map(named.map(([value, name]) => [name, value]));
});

/** The value of a name such as ENOENT, SIGTERM or O_CREAT. */
export function constantNamed(name: string): bigint | undefined {
  const errno = name.startsWith("E") ? linuxErrnoNumber(name) : undefined;
  return errno === undefined ? constants().get(name) : BigInt(errno);
}

export const constantNames = (): string[] => [
  ...constants().keys(),
  ...errnoNaming.named().flatMap(({ first, name }) => (first > 0n ? name : [])),
];

export const openFlagsNaming: Naming = {
  kind: "set of open flags",
  print(value) {
    const groups = flagGroups();
    const named = groups.flatMap(({ mask, names }) => names.find(([bits]) => bits === (value & mask))?.[1] ?? []);
    const rest = groups.reduce((left, { mask }) => left & ~mask, value);
    return named.join("|") + (rest === 0n ? "" : `|0x${rest.toString(16)}`);
  },
  named: () => [],
  groups: flagGroups,
  parse: (text) => text.split("|").reduce((all, part) => all | (constants().get(part) ?? parseNumber(part) ?? 0n), 0n),
  digits: "0123456789abcdef",
  bits: 32,
};
