/** What the kernel's tracepoints and their fields mean to a query. */
import type { TraceField } from "../abi/trace-format.ts";
import { addressType, integerType, stringType, type FieldType } from "../query/event.ts";
import { globMatcher } from "../query/glob.ts";
import type { ProbeOf } from "../query/probe.ts";
import type { Tracepoint } from "../sys/kernel/tracefs.ts";

export function tracepointMatcher(probe: ProbeOf<"tracepoint">): (tracepoint: Tracepoint) => boolean {
  const [groupMatches, nameMatches] = [globMatcher(probe.provider), globMatcher(probe.name)];
  return ({ group, name }) => groupMatches(group) && nameMatches(name);
}

/** The type of what the record holds: every pointer is an address, even one to a string. */
export function traceFieldType({ cType, size, signed, storage }: TraceField): FieldType {
  if (storage !== "scalar") {
    return /^(const )?char$/.test(cType) ? stringType : { kind: "opaque", description: `an array of ${cType}` };
  }
  if (cType.endsWith("*")) return addressType;
  const bits = ([8, 16, 32, 64] as const).find((width) => width === size * 8);
  return bits ? integerType(bits, signed) : { kind: "opaque", description: cType };
}
