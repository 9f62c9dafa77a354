import type { HitctlError } from "../../../common/errors.ts";
import type { EventField, EventInfo } from "../../../query/event.ts";
import type { SyscallEvent, SyscallField } from "../../../query/syscall-events.ts";
import type { UserTarget } from "../../../symbols/user-probes.ts";
import type { Target } from "../../../symbols/find-binary.ts";
import type { UserProbe, UserSite } from "../../../symbols/user-site.ts";
import type { ProbedFile } from "../../../symbols/probed-file.ts";
import type { KprobeLocation, UprobeLocation } from "../../../sys/kernel/bpf-links.ts";

/** Where a field's value is. Offsets are into the program's context: the registers, or a tracepoint's record. */
export type FieldSource =
  | SyscallField["source"]
  /** A string field with this source holds a kernel address. */
  | { in: "context"; offset: number; size: 1 | 2 | 4 | 8 }
  /** The verifier tracks the types in an fentry context, and restricts arithmetic on them; a copy is a plain word. */
  | { in: "typed-context"; offset: number }
  | { in: "constant"; value: bigint }
  | { in: "user-memory"; base: number; displacement: bigint; index?: { register: number; scale: number } }
  | { in: "inline-string"; offset: number; size: number }
  | { in: "dynamic-string"; offset: number; relative: boolean }
  /** A value of the hit's start, or its duration. It has been put in the scratch area, as has the byte of its `Tag`. */
  | { in: "start"; offset: number; size: number; tag: number };

export interface Field extends EventField {
  source: FieldSource;
  /** For an argument at a return: the same at the entry. */
  atEntry?: Field;
}

export type HookEvent = EventInfo<Field>;

export interface ProbeSite {
  event: HookEvent;
  /** A site that a glob matched may be left out if the kernel cannot probe it. */
  optional: boolean;
}

export type KprobeSite = ProbeSite & KprobeLocation;
export type UprobeSite = ProbeSite & UprobeLocation & Pick<UserSite, "exit" | "entry"> & { is32Bit?: boolean };

/** Where one program runs. On a hook with several sites, the link's cookie tells the program which was hit. */
export type Hook = (
  | { kind: "syscall"; phase: "enter" | "exit"; events: readonly SyscallEvent[]; hasEveryCall: boolean }
  | { kind: "raw-tracepoint"; event: HookEvent }
  | { kind: "tracepoint"; id: number; event: HookEvent }
  | { kind: "fentry"; btfId: number; event: HookEvent }
  | { kind: "kprobe"; returns: boolean; multi: boolean; sites: KprobeSite[] }
  /** `returns` is for the kernel's return probe. In a `session`, the program decides at each entry whether to have it. */
  | { kind: "uprobe"; returns: boolean; multi: boolean; session: boolean; file: ProbedFile; sites: UprobeSite[] }
) & {
  /** The same for hooks that fire on the same hits. */
  identity: string;
  /** Another way to the same events, for a kernel that refuses this one. */
  fallback?: () => Hook;
};

export type HookOf<Kind extends Hook["kind"]> = Hook & { kind: Kind };

/** Whether the hook is the kernel's return probe, on a kernel that can keep it to single processes but not to a scope. */
export const swapsBlindly = (hook: Hook): boolean =>
  hook.kind === "uprobe" && hook.returns && !hook.session && hook.sites.some(({ exit }) => exit);

export function eventsOf(hook: Hook): readonly HookEvent[] {
  if (hook.kind === "syscall") return hook.events;
  return "sites" in hook ? hook.sites.map(({ event }) => event) : [hook.event];
}

export type ProbedTarget = UserTarget & { file: ProbedFile };

/** By a probe's text. `copies` are the other files that its name means. */
export type FoundInFiles = Record<string, ProbedTarget & { copies?: ProbedTarget[] }>;

export const targetsOf = (found: FoundInFiles[string] | undefined): ProbedTarget[] =>
  found ? [found, ...(found.copies ?? [])] : [];

/** A probe on a file that cannot be found before the command runs it. */
export interface AwaitedProbe {
  probe: UserProbe;
  /** For when the command never does. */
  error: HitctlError;
  /** Has an event like those to come, by which the expressions can be checked. It is never attached. */
  hook: Hook;
}

export interface ResolveOptions {
  target: Target;
  /** Whether any expression uses an event's own fields. */
  needsFields: boolean;
  /** A hook for each site, always of the same kind, so that several rules can share it. */
  shareable: boolean;
  /** What each user probe was found to mean, by its text. A probe that is listed is not looked up again. */
  found: FoundInFiles;
  awaited: AwaitedProbe[];
  notices: string[];
}

/** Whether HITCTL_BPF_DISABLE turns a kernel feature off, which is how each fallback gets tested. */
export const isDisabled = (
  feature: "dispatcher" | "raw-tracepoint" | "fentry" | "kprobe-multi" | `uprobe-${"multi" | "session"}`,
): boolean => (process.env.HITCTL_BPF_DISABLE ?? "").split(",").includes(feature);

/** The first of each item that has the same key. */
export function uniqueBy<T>(items: readonly T[], keyOf: (item: T) => string): T[] {
  const seen = new Set<string>();
  return items.filter((item) => seen.size < seen.add(keyOf(item)).size);
}
