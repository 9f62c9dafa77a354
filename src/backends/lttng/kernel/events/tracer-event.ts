import type { DeclaredFields } from "../../../../abi/lttng/metadata.ts";
import { namespaceOf } from "../../../../sys/proc.ts";
import { describeType, type EventField, type EventInfo } from "../../../../query/event.ts";
import type { ContextName } from "../../../../query/expression/typed.ts";
import { renamedContexts, type Source } from "../../bytecode/field-resolver.ts";
import { unsupported } from "../tracer/refusal.ts";
import type { Target } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";
import type { Caveat } from "../../../../counting/caveats.ts";

/** One of hitctl's events, and how the tracer sees it. */
export interface TracerEvent {
  /** Names and fields as on every back end. */
  info: EventInfo;
  target: Target;
  /** Throws UNSUPPORTED for a field that the tracer does not record, or records as something else. */
  sourceOf(field: EventField): Source;
  /** A 32-bit call with no native twin. Where its fields fail a filter, its hits count as unreadable. */
  compatOnly?: boolean;
  /** For a call that the tracer has no name for: the numbers that it has, or with `except` those that it has not. */
  numbers?: { list: number[]; except: boolean };
  /** The numbers for which the tracer gives a false `ret`. */
  resultless?: number[];
  /** An unnamed call that shares a target with the others of its kind, as there are too many to count each apart. */
  pooled?: boolean;
}

/** What one probe matches. */
export interface Match {
  events: TracerEvent[];
  /** Lines for the user, about matches that are left out. */
  notices?: string[];
  /** Those of the notices that make a count inexact, and other doubts about the matches. */
  caveats?: Caveat[];
  /** Explains an empty `events`. */
  whyNone(): Error;
}

export const leftOutCaveat = (message: string): Caveat => ({ code: "probes_left_out", message });

export const firstFew = (items: readonly string[]): string =>
  `${items.slice(0, 3).join(", ")}${items.length > 3 ? ` and ${items.length - 3} more` : ""}`;

/** The tracer counts priorities from the lowest real-time one, as top does. */
export const PRIO_BIAS = 100n;

const INITIAL_PID_NAMESPACE = "pid:[4026531836]";

/** The tracer's `pid` and its trackers use the ids of the initial PID namespace. */
export function ensureInitialPidNamespace(): void {
  if ((namespaceOf("self", "pid") ?? INITIAL_PID_NAMESPACE) === INITIAL_PID_NAMESPACE) return;
  throw unsupported("LTTng knows processes by their ids outside this PID namespace", "run hitctl on the host");
}

export function ensurePrioIsSafe({ prioIsSafe, name }: Tracer): void {
  if (!prioIsSafe) throw unsupported(`prio crashes the kernel under ${name}`, "use nice, upgrade to 2.13.11 or later");
}

export function contextSource(tracer: Tracer, name: ContextName): Source {
  if (["uid", "cgroup", "time"].includes(name)) throw unsupported(`LTTng's filters and captures have no ${name}`);
  if (name === "pid" || name === "tid" || name === "ppid") ensureInitialPidNamespace();
  if (name !== "prio") return { root: "context", name: renamedContexts[name] ?? name };
  ensurePrioIsSafe(tracer);
  return { root: "context", name, bias: PRIO_BIAS };
}

/** `field` of the event `info`, which the tracer calls `name` if that is among its `fields`. */
export function payloadSource(info: EventInfo, field: EventField, name: string, fields: DeclaredFields): Source {
  const declared = fields.get(name);
  const advice = `hitctl list --backend lttng '${info.name}' shows the fields that it has`;
  if (!declared) throw unsupported(`LTTng does not record ${field.name} of ${info.name}`, advice);
  const { type } = field;
  if (type.kind === "string" && declared.kind === "string") return { root: "payload", name };
  // A narrower integer in place of an address is the value that it points to.
  if (type.kind === "integer" && declared.kind === "integer" && !(type.display && declared.bits < type.bits)) {
    const lowBitsOnly = declared.bits !== type.bits || declared.signed !== type.signed;
    const truncationNote = declared.bits < type.bits ? `has only its low ${declared.bits} bits` : undefined;
    return { root: "payload", name, lowBitsOnly, truncationNote };
  }
  throw unsupported(`LTTng does not record ${field.name} of ${info.name} as ${describeType(type)}`, advice);
}
