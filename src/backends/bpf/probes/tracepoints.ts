import type { Width } from "../../../abi/bpf-instructions.ts";
import { BtfKind } from "../../../abi/btf.ts";
import type { TraceField } from "../../../abi/trace-format.ts";
import { addressType, integerType, stringType, type FieldType, type IntegerType } from "../../../query/event.ts";
import { hasWildcard } from "../../../query/glob.ts";
import type { Naming } from "../../../query/naming/naming.ts";
import { noSuchProbe, type ProbeOf } from "../../../query/probe.ts";
import { namedArgument } from "../../../query/syscall-events.ts";
import { enumNaming, structNamed } from "../../../symbols/kernel-structs.ts";
import { networkFormatOf, traceFieldType, tracepointMatcher } from "../../../symbols/tracepoints.ts";
import {
  listTracepoints,
  tracefsIsReadable,
  tracefsUnreadable,
  tracepointFormat,
  type Tracepoint,
} from "../../../sys/kernel/tracefs.ts";
import { kernelTypes } from "../kernel.ts";
import { isDisabled, uniqueBy, type Field, type Hook, type HookEvent, type ResolveOptions } from "./hook.ts";

/** The `syscalls` group stores every argument as an unsigned word, whatever its type. */
const narrowArguments: [RegExp, IntegerType][] = [
  [/^(const )?(int|pid_t|clockid_t|timer_t|mqd_t|key_t|key_serial_t|rwf_t|__s32)$/, integerType(32, true)],
  [/^(const )?(unsigned|unsigned int|uid_t|gid_t|qid_t|u32|__u32|uint32_t)$/, integerType(32, false)],
  [/^umode_t$/, integerType(16, false)],
  [/^(long|off_t|loff_t)$/, integerType(64, true)],
];

/** Records keep these as `void *`. */
const conventionalPointees: Record<string, string> = { skaddr: "sock", skbaddr: "sk_buff" };

/** Adds what only BTF knows of a field's C type. BTF is read when an expression asks. */
function withKernelType({ name, cType }: TraceField, type: FieldType): FieldType {
  if (type.kind !== "integer") return type;
  const struct = /^(?:const )?struct (\w+) ?\*$/.exec(cType)?.[1] ?? conventionalPointees[name];
  if (struct && type.display) return { ...type, pointee: () => structNamed(kernelTypes(), struct) };
  const enumName = /^enum (\w+)$/.exec(cType)?.[1];
  if (!enumName) return type;
  const declared = (): Naming | undefined => {
    const id = kernelTypes().find(BtfKind.ENUM, enumName);
    return id === undefined ? undefined : enumNaming(kernelTypes(), id, type);
  };
  return { ...type, naming: () => type.naming?.() ?? declared() };
}

/** `call` is set in the `syscalls` group. */
function fieldOf(field: TraceField, call: string | undefined): Field {
  const { name, cType, offset, size, storage } = field;
  const format = networkFormatOf(field);
  const type: FieldType = format ? { kind: "string", format } : traceFieldType(field);
  if (type.kind === "opaque") return { name, type, source: "unavailable" };
  if (storage === "array") return { name, type, source: { in: "inline-string", offset, size } };
  if (storage !== "scalar")
    return { name, type, source: { in: "dynamic-string", offset, relative: storage === "relative" } };
  // The verifier allows only aligned loads from a record.
  if (offset % size !== 0) return { name, type: { kind: "opaque", description: cType }, source: "unavailable" };
  const source = { in: "context", offset, size: size as Width } as const;
  if (!call) return { name, type: cType === "const char *" ? stringType : withKernelType(field, type), source };
  const declared = narrowArguments.find(([pattern]) => pattern.test(cType))?.[1] ?? type;
  return { name, type: namedArgument(call, name, cType.endsWith("*") ? addressType : declared), source };
}

function eventOf({ group, name }: Tracepoint, record: TraceField[]): HookEvent {
  const isSyscall = group === "syscalls";
  // Programs on the `syscalls` group see the arguments alone, not the strings that newer kernels append.
  const visible = isSyscall ? record.filter(({ storage }) => storage === "scalar") : record;
  const fields = visible.map((field) => fieldOf(field, isSyscall ? name.replace(/^sys_(enter|exit)_/, "") : undefined));
  const args = fields.filter((field) => field.name !== "__syscall_nr");
  const ret = args.find((field) => field.name === "ret" && field.type.kind === "integer");
  return { name: `tracepoint:${group}:${name}`, provider: group, shortName: name, fields, args, ret };
}

export const listTracepointEvents = (probe: ProbeOf<"tracepoint">): HookEvent[] =>
  listTracepoints()
    .filter(tracepointMatcher(probe))
    .map((tracepoint) => eventOf(tracepoint, tracepointFormat(tracepoint).fields));

/** BTF names the kernel's own tracepoints, though not their groups, so a whole name works without tracefs. */
const worksWithoutTracefs = ({ provider, name }: ProbeOf<"tracepoint">): boolean =>
  !hasWildcard(provider + name) && kernelTypes().find(BtfKind.TYPEDEF, `btf_trace_${name}`) !== undefined;

/** `all` is undefined where tracefs cannot be read. */
function required(probe: ProbeOf<"tracepoint">, all: Tracepoint[] | undefined): Tracepoint[] {
  if (!all && worksWithoutTracefs(probe)) return [{ group: probe.provider, name: probe.name }];
  if (!all) throw tracefsUnreadable();
  const matched = all.filter(tracepointMatcher(probe));
  if (matched.length > 0) return matched;
  const spell = (name: string): string => `tracepoint:${all.find((known) => known.name === name)?.group}:${name}`;
  const known = all.map(({ name }) => name);
  throw noSuchProbe(probe, known, spell);
}

function recordHook(tracepoint: Tracepoint): Hook {
  const { id, fields } = tracepointFormat(tracepoint);
  const event = eventOf(tracepoint, fields);
  return { kind: "tracepoint", id, event, identity: event.name };
}

/** Where no field is needed, the raw tracepoint is cheaper per hit, detaches at once and reports its skips. */
export function tracepointHooks(probes: ProbeOf<"tracepoint">[], options: ResolveOptions): Hook[] {
  const mayBeRaw = !options.needsFields && !options.shareable && !isDisabled("raw-tracepoint");
  const all = tracefsIsReadable() ? listTracepoints() : undefined;
  const matched = probes.flatMap((probe) => required(probe, all));
  return uniqueBy(matched, ({ group, name }) => (all ? `${group}:${name}` : name)).map((tracepoint): Hook => {
    // A raw tracepoint goes by name alone, so it could be another group's.
    const hasNamesake = all?.some(({ group, name }) => name === tracepoint.name && group !== tracepoint.group);
    if (!mayBeRaw || hasNamesake || tracepoint.group === "syscalls") return recordHook(tracepoint);
    const event = eventOf(tracepoint, []);
    return { kind: "raw-tracepoint", event, identity: event.name, fallback: () => recordHook(tracepoint) };
  });
}
