/**
 * Regenerates src/abi/syscall-table.ts. Numbers come from the uapi headers, arguments from the running x86-64 kernel's
 * tracefs, and the widths of their types from its BTF. It needs root, bpftool, and headers as new as the kernel:
 *
 *     node scripts/syscall-table.mjs /usr/lib/linux/uapi    # from Debian's linux-libc-dev 6.11 or later
 */
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const headers = {
  x64: "x86/asm/unistd_64.h",
  i386: "x86/asm/unistd_32.h",
  arm64: "arm64/asm/unistd_64.h",
  arm: "arm/asm/unistd-eabi.h",
};
const is32Bit = (abi) => abi === "i386" || abi === "arm";

/** `char *` arguments that are data of a given length, or that the call writes to. */
const dataArguments = new Set(["buf", "ubuf", "list", "optval", "u_msg_ptr", "shmaddr"]);
const callsWithCountedNames = new Set(["sethostname", "setdomainname"]);

/** `long` and `ulong` are as wide as the ABI's registers. */
const baseTypes = {
  int: "i32",
  unsigned: "u32",
  "unsigned int": "u32",
  "unsigned short": "u16",
  long: "long",
  "unsigned long": "ulong",
  "long long": "i64",
  "unsigned long long": "u64",
};

const output = (program, ...words) => execFileSync(program, words, { encoding: "utf8", maxBuffer: 1 << 28 });

function readNumbers(path) {
  const definitions = readFileSync(path, "utf8").matchAll(
    /^#define __NR_(\w+) (?:\(__NR_SYSCALL_BASE \+ )?(\d+)\)?$/gm,
  );
  return new Map([...definitions].map(([, name, number]) => [name, number]));
}

function readTracefs() {
  const script = "mount -t tracefs none /mnt; cat /mnt/events/syscalls/sys_enter_*/format";
  const formats = output("unshare", "--mount", "sh", "-ec", script).split("name: sys_enter_").slice(1);
  return formats.map((format) => {
    const fields = [...format.slice(format.indexOf("__syscall_nr")).matchAll(/field:([^;]+);/g)].map(
      ([, text]) => text,
    );
    return [format.split("\n", 1)[0], fields.filter((field) => !field.startsWith("__data_loc"))];
  });
}

function readTypedefs() {
  const { types } = JSON.parse(output("bpftool", "--json", "btf", "dump", "file", "/sys/kernel/btf/vmlinux"));
  const byId = new Map(types.map((type) => [type.id, type]));
  const resolve = (type) => {
    if (type?.kind === "PTR") return "ptr";
    if (type?.kind === "INT") return baseTypes[type.name];
    return type && resolve(byId.get(type.type_id));
  };
  return new Map(types.filter(({ kind }) => kind === "TYPEDEF").map((type) => [type.name, resolve(type)]));
}

function readPrototypes() {
  const prototypes = new Map(readTracefs());
  for (const line of readFileSync(new URL("syscall-prototypes.txt", import.meta.url), "utf8").split("\n")) {
    const [, abis, name, declarations, copied] = /^(?:([\w ]+): )?(\w+)(?:\((.*)\)| = (\w+))$/.exec(line) ?? [];
    if (!name) continue;
    for (const key of abis?.split(" ").map((abi) => `${abi}: ${name}`) ?? [name])
      prototypes.set(key, copied ? prototypes.get(copied) : declarations.split(", ").filter(Boolean));
  }
  return prototypes;
}

const uapi = process.argv[2];
if (!uapi) throw new Error("usage: node scripts/syscall-table.mjs UAPI-DIRECTORY");
const numbers = Object.entries(headers).map(([abi, header]) => [abi, readNumbers(join(uapi, header))]);
const prototypes = readPrototypes();
const typedefs = readTypedefs();

function typeOf(abi, call, cType, name) {
  if (cType === "char *" && !dataArguments.has(name) && !callsWithCountedNames.has(call)) return "str";
  if (cType.includes("*")) return "ptr";
  if (cType.startsWith("enum ")) return "u32";
  // In a 32-bit ABI the plain name takes 16-bit ids wherever there is also a NAME32.
  if (is32Bit(abi) && /^[ug]id_t$/.test(cType) && new Map(numbers).get(abi).has(`${call}32`)) return "u16";
  const type = baseTypes[cType] ?? typedefs.get(cType);
  if (!type) throw new Error(`${call}: no width is known for ${cType}`);
  if (is32Bit(abi) && type.endsWith("64")) throw new Error(`${call}: ${name} does not fit a register of ${abi}`);
  return type;
}

function argumentsOf(abi, call) {
  const prototype = [`${abi}: ${call}`, call, call.replace(/(_time64|32)$/, "")].find((key) => prototypes.has(key));
  if (!prototype) throw new Error(`add ${call} to scripts/syscall-prototypes.txt`);
  const described = prototypes.get(prototype).map((declaration) => {
    const [, cType, name] = /^(.*?) ?(\w+)$/.exec(declaration.replace(/\bconst /g, ""));
    return `${name}:${typeOf(abi, call, cType, name)}`;
  });
  return described.join(",");
}

function lineFor(call) {
  const variants = numbers.filter(([, table]) => table.has(call)).map(([abi]) => [abi, argumentsOf(abi, call)]);
  const usual = variants[0][1];
  const exceptions = variants.filter(([, list]) => list !== usual).map(([abi, list]) => `${abi}=${list}`);
  return [call, ...numbers.map(([, table]) => table.get(call) ?? "-"), usual, ...exceptions].join(" ").trimEnd();
}

const calls = [...new Set(numbers.flatMap(([, table]) => [...table.keys()]))].sort();
writeFileSync(
  new URL("../src/abi/syscall-table.ts", import.meta.url),
  `// Generated by scripts/syscall-table.mjs. A line has a name; its numbers on x86-64, i386, arm64 and 32-bit Arm; its
// arguments; and ABI=ARGUMENTS for each ABI whose arguments differ.
export const syscallTable = \`${calls.map(lineFor).join("\n")}\`;
`,
);
