/** What the kernel's tracepoints and their fields mean to a query. */
import type { TraceField } from "../abi/trace-format.ts";
import {
  addressType,
  integerType,
  stringType,
  withNaming,
  type FieldType,
  type NetworkFormat,
} from "../query/event.ts";
import { globMatcher } from "../query/glob.ts";
import { symbolNaming } from "../query/naming/machine.ts";
import { fixedNaming, type Naming } from "../query/naming/naming.ts";
import type { ProbeOf } from "../query/probe.ts";
import type { Tracepoint } from "../sys/kernel/tracefs.ts";
import { conventionalNaming } from "./kernel-structs.ts";

export function tracepointMatcher(probe: ProbeOf<"tracepoint">): (tracepoint: Tracepoint) => boolean {
  const [groupMatches, nameMatches] = [globMatcher(probe.provider), globMatcher(probe.name)];
  return ({ group, name }) => groupMatches(group) && nameMatches(name);
}

/** The names in the table by which the kernel itself prints the field, if it does. */
function printedNames({ name, printing }: TraceField): Naming | undefined {
  const table = new RegExp(`__print_symbolic\\(REC->${name},((?:\\s*\\{[^{}]*\\},?)+)`).exec(printing)?.[1] ?? "";
  const entries = [...table.matchAll(/\{\s*(-?(?:0|[1-9]\d*)|0x[0-9a-f]+)U?L*,\s*"([^"\\]+)"/gi)];
  const names = entries.map(([, value = "", text = ""]) => [BigInt(value), text] as const);
  return names.length > 0 ? { ...fixedNaming(`value of ${name}`, () => [...names]), identity: table } : undefined;
}

function namingOf(field: TraceField): Naming | undefined {
  const { name, cType, size, printing } = field;
  const isCode = size === 8 && /%p[sS]/.test(printing) && new RegExp(`\\(void ?\\*\\) ?REC->${name}\\b`).test(printing);
  return isCode ? symbolNaming : (printedNames(field) ?? conventionalNaming([cType], name));
}

const addressSizes: Record<number, NetworkFormat> = { 4: "ipv4", 16: "ipv6", 28: "sockaddr" };

/** Set for an array of bytes that the kernel itself prints as a network address. */
export function networkFormatOf({ name, cType, size, storage, printing }: TraceField): NetworkFormat | undefined {
  if (storage !== "array" || !/^(__u8|u8|unsigned char)$/.test(cType) || !/%pI[46S]/.test(printing)) return undefined;
  return /addr|^(src|dst|gw|grp|primary_key)[46]?$/.test(name) ? addressSizes[size] : undefined;
}

/** The type of what the record holds: every pointer is an address, even one to a string. */
export function traceFieldType(field: TraceField): FieldType {
  const { cType, size, signed, storage } = field;
  if (storage !== "scalar") {
    return /^(const )?char$/.test(cType) ? stringType : { kind: "opaque", description: `an array of ${cType}` };
  }
  if (cType.endsWith("*")) return withNaming(addressType, symbolNaming);
  const bits = ([8, 16, 32, 64] as const).find((width) => width === size * 8);
  return bits
    ? { ...integerType(bits, signed), naming: () => namingOf(field) }
    : { kind: "opaque", description: cType };
}
