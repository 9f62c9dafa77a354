/** What the kernel's structs, enums and typedefs mean to a query. */
import { BtfKind } from "../abi/btf.ts";
import {
  addressType,
  integerType,
  type IntegerType,
  type Member,
  type NetworkFormat,
  type StructType,
} from "../query/event.ts";
import { errnoNaming, openFlagsNaming, signalNaming } from "../query/naming/linux.ts";
import { deviceNaming, groupNaming, symbolNaming, userNaming } from "../query/naming/machine.ts";
import { fixedNaming, type Naming } from "../query/naming/naming.ts";
import type { Btf, BtfMember } from "./btf.ts";

/** The kind of a struct or union that is only declared. */
const DECLARATION = 7;

/** By "TYPEDEF NAME". A `dev_t` with another name may be a character device, whose numbers are those of other disks. */
const conventions: [RegExp, Naming][] = [
  [/^\w* (sig|signr|si_signo|exit_signal)$/, signalNaming],
  [/^\w* (errno|err|error|sk_err)$/, errnoNaming],
  [/^\w* (f_flags|open_flag)$/, openFlagsNaming],
  [/^uid_t /, userNaming],
  [/^gid_t /, groupNaming],
  [/^dev_t (dev|s_dev|sb_dev|old_dev|bd_dev|bdev)$/, deviceNaming],
];

/** The naming that a value's name, or that of its type, suggests. */
export const conventionalNaming = (typedefs: readonly string[], name: string): Naming | undefined =>
  conventions.find(([pattern]) => ["", ...typedefs].some((type) => pattern.test(`${type} ${name}`)))?.[1];

export function enumNaming(btf: Btf, id: number, { bits, signed }: IntegerType): Naming {
  const wrap = signed ? BigInt.asIntN : BigInt.asUintN;
  const list = (): [bigint, string][] => btf.enumerators(id).map(([value, name]) => [wrap(bits, value), name]);
  return { ...fixedNaming(`value of enum ${btf.name(id)}`.trim(), list), identity: `${id}` };
}

const isEnum = (btf: Btf, id: number): boolean => btf.kind(id) === BtfKind.ENUM || btf.kind(id) === BtfKind.ENUM64;

/** `type` with what `name()` makes of a value that is declared with that type id and name. */
function withMeaning(btf: Btf, typeId: number, name: string, type: IntegerType): IntegerType {
  const naming = (): Naming | undefined => {
    const id = btf.unqualified(typeId);
    return isEnum(btf, id) ? enumNaming(btf, id, type) : conventionalNaming(btf.typedefs(typeId), name);
  };
  return { ...type, naming };
}

const pointerType = (btf: Btf, target: number): IntegerType => ({
  ...addressType,
  naming: () => symbolNaming,
  pointee() {
    const id = btf.unqualified(target);
    if (btf.isComposite(id)) return structType(btf, id);
    return btf.kind(id) === DECLARATION && !btf.hasFlag(id) ? structNamed(btf, btf.name(id)) : undefined;
  },
});

/** The type of a value that fits in a register. `name` is that of the parameter or member that has it. */
function registerType(btf: Btf, typeId: number, name = ""): IntegerType | undefined {
  const id = btf.unqualified(typeId);
  if (btf.kind(id) === BtfKind.PTR) return pointerType(btf, btf.target(id));
  const bits = ([8, 16, 32, 64] as const).find((width) => width === btf.size(id) * 8);
  if (bits === undefined || (btf.kind(id) !== BtfKind.INT && !isEnum(btf, id))) return undefined;
  return withMeaning(btf, typeId, name, integerType(bits, isEnum(btf, id) || btf.isSignedInteger(id)));
}

export interface FunctionSignature {
  /** The leading parameters that are passed in one register each. */
  parameters: { name: string; type: IntegerType }[];
  /** Undefined for void, and for what is not returned in one register. */
  returns: IntegerType | undefined;
}

export function signatureOf(btf: Btf, functionName: string): FunctionSignature | undefined {
  const id = btf.functionId(functionName);
  if (id === undefined) return undefined;
  const declared = btf.prototype(id);
  const parameters: FunctionSignature["parameters"] = [];
  for (const { name, type: typeId } of declared.parameters) {
    const type = registerType(btf, typeId, name);
    if (!type) break;
    parameters.push({ name, type });
  }
  return { parameters, returns: registerType(btf, declared.returns) };
}

/** Undefined too where several structs that differ have the name. */
export function structNamed(btf: Btf, name: string): StructType | undefined {
  const id = btf.find(BtfKind.STRUCT, name);
  if (id === undefined) return undefined;
  const layoutOf = (one: number): string =>
    Array.from(btf.members(one), (member) => `${member.name} ${member.bitOffset}`).join();
  for (let other = btf.find(BtfKind.STRUCT, name, id); other; other = btf.find(BtfKind.STRUCT, name, other)) {
    if (layoutOf(other) !== layoutOf(id)) return undefined;
  }
  return structType(btf, id);
}

const addressStructs: Record<string, NetworkFormat> = { in_addr: "ipv4", in6_addr: "ipv6" };

function structType(btf: Btf, id: number): StructType {
  return {
    name: `${btf.kind(id) === BtfKind.UNION ? "union" : "struct"} ${btf.name(id)}`.trim(),
    format: addressStructs[btf.name(id)],
    memberNames: () => Array.from(btf.members(id), ({ name }) => name),
    member(wanted) {
      const found = [...btf.members(id)].find(({ name }) => name === wanted);
      return found && memberOf(btf, found);
    },
  };
}

/** `u8` and its like are bytes, and so is `unsigned char` in all but names. */
function isCharacter(btf: Btf, typeId: number, memberName: string): boolean {
  const type = btf.typedefs(typeId).length === 0 ? btf.name(btf.unqualified(typeId)) : "";
  return type === "char" || (type === "unsigned char" && /name|^string$/.test(memberName));
}

function bitFieldOf(btf: Btf, { name, type: typeId, bitOffset, bitWidth }: BtfMember, declared: IntegerType): Member {
  const [offset, shift] = [bitOffset >> 3, bitOffset & 7];
  const bytes = ([1, 2, 4, 8] as const).find((size) => 8 * size >= shift + bitWidth);
  if (!bytes) return { offset, kind: "opaque", description: "a bit field that spans nine bytes" };
  const id = btf.unqualified(typeId);
  // To the compiler, an enum with no negative value is unsigned.
  const type = isEnum(btf, id) ? withMeaning(btf, typeId, name, { ...declared, signed: btf.hasFlag(id) }) : declared;
  return { offset, kind: "integer", type, stored: { bytes, bitField: { shift, width: bitWidth } } };
}

function memberOf(btf: Btf, member: BtfMember): Member {
  const { name, type: typeId } = member;
  const offset = member.bitOffset / 8;
  const id = btf.unqualified(typeId);
  if (btf.isComposite(id)) return { offset, kind: "struct", struct: structType(btf, id) };
  if (btf.kind(id) === BtfKind.PTR && isCharacter(btf, btf.target(id), name)) return { offset, kind: "string-pointer" };
  if (btf.kind(id) === BtfKind.ARRAY) {
    const { element, length } = btf.array(id);
    if (isCharacter(btf, element, name)) return { offset, kind: "characters", length };
    if (name.startsWith("u6_addr")) return { offset, kind: "network-address", format: "ipv6" };
    return { offset, kind: "opaque", description: "an array" };
  }
  const type = registerType(btf, typeId, name);
  if (!type) return { offset, kind: "opaque", description: `a ${btf.name(id)}` };
  if (member.bitWidth > 0) return bitFieldOf(btf, member, type);
  const bytes = (type.bits / 8) as 2 | 4 | 8;
  if (isEnum(btf, id) && bytes < 4) return bitFieldOf(btf, { ...member, bitWidth: type.bits }, type);
  if (!btf.typedefs(typeId).some((typedef) => /^__be\d\d$/.test(typedef))) return { offset, kind: "integer", type };
  if (bytes === 4 && /addr|_gw4$|^(ip|nexthop)$/.test(name)) return { offset, kind: "network-address", format: "ipv4" };
  return { offset, kind: "integer", type, stored: { bytes, bigEndian: true } };
}
