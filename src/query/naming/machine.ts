/** The names that this machine gives numbers. Nothing is read before a name is asked for. */
import type * as ChildProcess from "node:child_process";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { basename } from "node:path";
import { unlessErrno } from "../../common/errors.ts";
import { parseNumber, remembered, singleValues, type NamedRange, type Naming } from "./naming.ts";

/** In milliseconds. Users and disks come and go while `serve` and `top` run. */
const LIFETIME = 10_000;

const textOf = (path: string): string => unlessErrno(["ENOENT", "EACCES"], () => readFileSync(path, "utf8")) ?? "";

type Database = "passwd" | "group";

function parseAccounts(text: string): [bigint, string][] {
  return Array.from(text.matchAll(/^([^:\n]+):[^:\n]*:(\d+):/gm), ([, name = "", id = ""]) => [BigInt(id), name]);
}

/** getent(1) asks every source that the machine has. Without a key, it lists those accounts that can be listed. */
function getent(database: Database, ...key: string[]): [bigint, string][] {
  const { spawnSync } = createRequire(import.meta.url)("node:child_process") as typeof ChildProcess;
  const options = { env: { PATH: "/usr/bin:/bin" }, encoding: "utf8", maxBuffer: Infinity } as const;
  return parseAccounts(spawnSync("getent", ["--", database, ...key], options).stdout ?? "");
}

function readAccounts(database: Database): { names: Map<bigint, string | undefined>; isPartial: boolean } {
  const sources = new RegExp(`^${database}:([^#\n]*)`, "m").exec(textOf("/etc/nsswitch.conf"))?.[1] ?? "";
  const names = new Map<bigint, string>();
  const taken = new Set<string>();
  // No two ids get one name, or two rows would have one key.
  for (const [id, name] of [...parseAccounts(textOf(`/etc/${database}`)), ...getent(database)]) {
    if (!names.has(id) && !taken.has(name)) names.set(id, name);
    taken.add(name);
  }
  // A directory such as LDAP answers for one account, but often does not list them.
  return { names, isPartial: sources.replace(/\b(files|systemd|compat|altfiles)\b|\[.*?\]/g, "").trim() !== "" };
}

function accountNaming(kind: string, database: Database): Naming {
  const accounts = remembered(() => readAccounts(database), LIFETIME);
  return {
    kind,
    print(id) {
      const { names, isPartial } = accounts();
      if (isPartial && !names.has(id) && BigInt.asUintN(32, id) === id)
        names.set(id, getent(database, `${id}`)[0]?.[1]);
      return names.get(id) ?? id;
    },
    named: () => singleValues([...accounts().names].flatMap(([id, name]) => (name ? [[id, name] as const] : []))),
    isPartial: () => accounts().isPartial,
    parse: (text) => parseNumber(text) ?? (accounts().isPartial ? getent(database, text)[0]?.[0] : undefined),
    digits: "-0123456789",
  };
}

export const userNaming = accountNaming("user", "passwd");
export const groupNaming = accountNaming("group", "group");

/** Inside the kernel, a device's number has its minor part in the low bits. */
const MINOR_BITS = 20n;
const BLOCK_DEVICES = "/sys/dev/block";

function parseDevice(text: string): bigint | undefined {
  const [, major, minor = ""] = /^(\d+):(\d+)$/.exec(text) ?? [];
  return major === undefined ? undefined : (BigInt(major) << MINOR_BITS) | BigInt(minor);
}

const devices = remembered(() => {
  const entries = unlessErrno(["ENOENT"], () => readdirSync(BLOCK_DEVICES)) ?? [];
  return new Map(
    entries.flatMap((entry): [bigint, string][] => {
      const [number, path] = [
        parseDevice(entry),
        unlessErrno(["ENOENT"], () => readlinkSync(`${BLOCK_DEVICES}/${entry}`)),
      ];
      return number === undefined || path === undefined ? [] : [[number, basename(path)]];
    }),
  );
}, LIFETIME);

export const deviceNaming: Naming = {
  kind: "block device",
  print: (value) => devices().get(value) ?? `${value >> MINOR_BITS}:${BigInt.asUintN(Number(MINOR_BITS), value)}`,
  named: () => singleValues(devices()),
  parse: parseDevice,
  digits: "0123456789:",
  bits: 32,
};

/** kallsyms has no sizes. A symbol reaches to its module's next one if that is this near, and else to the end of its page. */
const MAX_SYMBOL_BYTES = 256n * 1024n;
const LAST_OF_PAGE = 4095n;
/** The padding before a function, and the symbols that only mark where a section ends. */
const unnamed = /^(__pfx_|__cfi_|_etext$|_einittext$|_edata$|_end$|__bss_stop$|__brk_limit$)/;

/** Per-CPU variables are listed by their offsets, and a reader without the privilege sees only zeros. Both are left out. */
export function parseSymbols(kallsyms: string): NamedRange[] {
  const symbols = Array.from(kallsyms.matchAll(/^(f\w{15}) \w (\S+)(.*)/gm), ([, hex = "", name = "", module]) => ({
    hex,
    name,
    module,
  }));
  // Of several names for one address, the one with the fewest leading underscores is the one that people know.
  const rank = (name: string): number => (unnamed.test(name) ? 100 : name.search(/[^_]/));
  symbols.sort((a, b) => (a.hex === b.hex ? rank(a.name) - rank(b.name) : a.hex < b.hex ? -1 : 1));
  const distinct = symbols.filter(({ hex }, i) => hex !== symbols[i - 1]?.hex);
  const starts = distinct.map(({ hex }) => BigInt(`0x${hex}`));
  const ranges: NamedRange[] = [];
  distinct.forEach(({ name, module }, i) => {
    const [first = 0n, next = 1n << 64n] = [starts[i], starts[i + 1]];
    const isNear = next - first <= MAX_SYMBOL_BYTES && distinct[i + 1]?.module === module;
    const last = isNear || next <= (first | LAST_OF_PAGE) ? next - 1n : first | LAST_OF_PAGE;
    if (!unnamed.test(name)) ranges.push({ first, last, name });
  });
  return ranges;
}

const symbols = remembered(() => parseSymbols(textOf("/proc/kallsyms")));

export const symbolNaming: Naming = {
  kind: "kernel symbol",
  print(address) {
    const all = symbols();
    let [low, high] = [0, all.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((all[middle] as NamedRange).last < address) low = middle + 1;
      else high = middle;
    }
    const found = all[low];
    return found && found.first <= address ? found.name : `0x${address.toString(16)}`;
  },
  named: symbols,
  parse: parseNumber,
  digits: "0123456789abcdefx",
  bits: 64,
};
