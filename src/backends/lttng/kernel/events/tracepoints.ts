/** Matches the kernel's tracepoints and their fields with the tracer's, which renames many of both. */
import type { DeclaredFields, DeclaredType } from "../../../../abi/lttng/metadata.ts";
import { integerType, stringType, type EventField, type EventInfo, type FieldType } from "../../../../query/event.ts";
import { globMatcher } from "../../../../query/glob.ts";
import type { Source } from "../../bytecode/field-resolver.ts";
import { noSuchProbe, type ProbeOf } from "../../../../query/probe.ts";
import { listTracepoints, tracepointFormat, type Tracepoint } from "../../../../sys/kernel/tracefs.ts";
import type { Declarations } from "./declarations.ts";
import { installedModules, loadModules } from "../tracer/modules.ts";
import type { Target } from "../tracer/target.ts";
import { firstFew, leftOutCaveat, payloadSource, PRIO_BIAS, type Match, type TracerEvent } from "./tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";
import { traceFieldType, tracepointMatcher } from "../../../../symbols/tracepoints.ts";
import { plural } from "../../../../common/text.ts";
import { unsupported } from "../tracer/refusal.ts";

/** The group under which the tracer's own events, such as `lttng_logger`, are offered. */
const OWN_GROUP = "lttng";

/** Where a group's probe modules are not named after it. */
const probeModules: Record<string, string[]> = {
  exceptions: ["x86-exceptions"],
  irq_vectors: ["x86-irq-vectors"],
  kvm: ["kvm", "kvm-x86"],
  kvmmmu: ["kvm-x86-mmu"],
  [OWN_GROUP]: ["statedump", "user"],
};

function loadProbes(groups: Iterable<string>): void {
  const installed = installedModules();
  const names = [...groups].flatMap((group) => probeModules[group] ?? group.replaceAll("_", "-"));
  loadModules(names.map((name) => `lttng-probe-${name}`).filter((name) => installed.includes(name)));
}

/** The tracer starts each name with that of its probe module, adding or moving words to that end. */
function tracerNames({ group, name }: Tracepoint): string[] {
  const prefixes = [group, ...(probeModules[group] ?? [])].map((module) => module.replaceAll("-", "_"));
  if (group === "kvmmmu") prefixes.push("kvm_mmu");
  const stem = name
    .replace(/^net(?=if_)|^kvm_|^mm_compaction_/, "")
    .replace(/^(kfree|consume)_skb$/, "$1")
    .replace(/^folio_wait_writeback$/, "folio_wait");
  const prefixed = prefixes.flatMap((prefix) => [`${prefix}_${name}`, `${prefix}_${stem}`]);
  return [name, ...prefixed, name.replace(/^mm_shrink_/, "mm_vmscan_shrink_")];
}

function ownType(declared: DeclaredType): FieldType {
  if (declared.kind !== "integer")
    return declared.kind === "string" ? stringType : { kind: "opaque", description: "compound" };
  const bits = ([8, 16, 32, 64] as const).find((width) => width === declared.bits);
  return bits ? integerType(bits, declared.signed) : { kind: "opaque", description: `${declared.bits} bits` };
}

/** The kernel's `pid` fields hold thread ids. The tracer calls most of them `tid`, and may add a true `pid`. */
function fieldSource(info: EventInfo, field: EventField, declared: DeclaredFields): Source {
  const asThread = field.name.replace(/(?<=^|_)pid$/, "tid");
  const name = declared.has(asThread) ? asThread : field.name;
  const source = payloadSource(info, field, name, declared);
  return info.provider === "sched" && name.endsWith("prio") ? { ...source, bias: PRIO_BIAS } : source;
}

function tracepointEvent(tracepoint: Tracepoint, name: string, declarations: Declarations): TracerEvent {
  const target: Target = { kind: "tracepoint", name };
  const declared = (): DeclaredFields => declarations.fieldsOf(target, name);
  const readFields = (): EventField[] =>
    tracepoint.group === OWN_GROUP
      ? [...declared()].map(([field, type]) => ({ name: field, type: ownType(type) }))
      : tracepointFormat(tracepoint).fields.map((field) => ({ name: field.name, type: traceFieldType(field) }));
  let fields: EventField[] | undefined;
  const info: EventInfo = {
    name: `tracepoint:${tracepoint.group}:${tracepoint.name}`,
    provider: tracepoint.group,
    shortName: tracepoint.name,
    get fields() {
      return (fields ??= readFields());
    },
    get args() {
      return this.fields;
    },
  };
  return { info, target, sourceOf: (field) => fieldSource(info, field, declared()) };
}

/** Loads the probe modules of the groups that `probe` matches. */
export function matchTracepoints(tracer: Tracer, declarations: Declarations, probe: ProbeOf<"tracepoint">): Match {
  const matches = tracepointMatcher(probe);
  const kernel = listTracepoints();
  const groups = kernel.filter(matches).map(({ group }) => group);
  loadProbes(new Set(globMatcher(probe.provider)(OWN_GROUP) ? [...groups, OWN_GROUP] : groups));
  const offered = new Set(tracer.tracepoints());
  const own = [...offered]
    .filter((name) => name.startsWith(`${OWN_GROUP}_`))
    .map((name) => ({ group: OWN_GROUP, name: name.slice(OWN_GROUP.length + 1) }));
  const known = [...kernel, ...own];
  const events: TracerEvent[] = [];
  const lacking: string[] = [];
  for (const tracepoint of known.filter(matches)) {
    const name = tracerNames(tracepoint).find((candidate) => offered.has(candidate));
    if (name === undefined) lacking.push(`${tracepoint.group}:${tracepoint.name}`);
    else events.push(tracepointEvent(tracepoint, name, declarations));
  }
  if (lacking.length === 0) {
    const groupOf = new Map(known.map(({ group, name }) => [name, group]));
    const spell = (name: string): string => `tracepoint:${groupOf.get(name)}:${name}`;
    return { events, whyNone: () => noSuchProbe(probe, groupOf.keys(), spell) };
  }
  const some = firstFew(lacking);
  const notice = `${probe.text} leaves out ${plural(lacking.length, "tracepoint")} that LTTng lacks: ${some}`;
  const whyNone = (): Error => unsupported(`${tracer.name} has no probe for tracepoint:${some}`);
  return { events, notices: [notice], caveats: [leftOutCaveat(notice)], whyNone };
}
