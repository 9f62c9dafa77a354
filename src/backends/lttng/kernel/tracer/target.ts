import { openSync } from "node:fs";
import type { InputOf } from "../../../../abi/layout.ts";
import { assembleFilter, withHeader, type Bytecode } from "../../../../abi/lttng/bytecode.ts";
import { Instrumentation, KretprobeEntryExit, SyscallEntryExit } from "../../../../abi/lttng/enums.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { eventCallsite, type event } from "../../../../abi/lttng/structs.ts";
import { Cleanup, closingOnFailure } from "../../../../common/cleanup.ts";
import { errnoOf, HitctlError } from "../../../../common/errors.ts";
import { explainFailure } from "../../../../common/failure.ts";
import { Descriptor } from "../../../../sys/descriptor.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";

/** What the tracer instruments, in its own terms. */
export type Target =
  | { kind: "tracepoint"; name: string }
  /** The native call and the 32-bit call of that name, which the tracer does not enable apart. */
  | { kind: "syscall"; name: string; exit: boolean }
  /** With an address, `name` is only a label. With `atEntry`, a kretprobe fires as it begins to follow a call. */
  | { kind: "kprobe" | "kretprobe"; name: string; offset: bigint; address?: bigint; atEntry?: boolean }
  | { kind: "uprobe"; name: string; path: string; offsets: number[] };

export type EventDescription = InputOf<typeof event>;

/** The tracer's event for the system calls that it has no name for, which fires only while `*` is enabled too. */
export const UNLISTED = "unknown";

export const isUnlisted = (target: Target): target is Target & { kind: "syscall" } =>
  target.kind === "syscall" && target.name === UNLISTED;

/** Probes on code have no fields and no contexts: 2.13 refuses their filters, and later releases ignore them. */
export const takesBytecode = ({ kind }: Target): boolean => kind === "tracepoint" || kind === "syscall";

/** Equal for targets that fire on the same hits. */
export function targetIdentity(target: Target): string {
  if (target.kind === "uprobe") return `uprobe ${target.offsets.join()} ${target.path}`;
  if (target.kind === "tracepoint") return `tracepoint ${target.name}`;
  if (target.kind === "syscall") return `syscall ${target.name} ${target.exit}`;
  return `${target.kind} ${target.address ?? target.name} ${target.offset} ${target.atEntry}`;
}

const LABEL_LENGTH = 128;

function describe(target: Target, cleanup: Cleanup): EventDescription {
  const name = target.name.replace(/[^\w*]/g, "_").slice(0, LABEL_LENGTH);
  switch (target.kind) {
    case "tracepoint":
      return { name, instrumentation: Instrumentation.TRACEPOINT };
    case "syscall": {
      const entryexit = target.exit ? SyscallEntryExit.SYSCALL_EXIT : SyscallEntryExit.SYSCALL_ENTRY;
      return { name, instrumentation: Instrumentation.SYSCALL, u: { syscall: { entryexit } } };
    }
    case "kprobe":
    case "kretprobe": {
      const { offset, address } = target;
      const place = address === undefined ? { offset, symbol_name: target.name } : { addr: address + offset };
      if (target.kind === "kprobe") return { name, instrumentation: Instrumentation.KPROBE, u: { kprobe: place } };
      const entryexit = target.atEntry ? KretprobeEntryExit.KRETPROBE_ENTRY : KretprobeEntryExit.KRETPROBE_EXIT;
      return { name, instrumentation: Instrumentation.KRETPROBE, u: { kretprobe: { ...place, entryexit } } };
    }
    case "uprobe": {
      const { fd } = cleanup.own(new Descriptor(openSync(target.path, "r")));
      return { name, instrumentation: Instrumentation.UPROBE, u: { uprobe: { fd } } };
    }
  }
}

function refusal(target: Target, cause: unknown): HitctlError {
  const errno = errnoOf(cause) ?? "";
  if (takesBytecode(target) || !["EINVAL", "ENOENT", "EILSEQ", "EBUSY", "ENOTSUPP", "EPERM"].includes(errno)) {
    return explainFailure(cause, `attach to ${target.name}`);
  }
  return new HitctlError("KERNEL_REFUSED", `the kernel refuses a ${target.kind} on ${target.name} (${errno})`, {
    hint: "some code cannot be probed, and an offset must be the start of an instruction",
    cause,
  });
}

export interface Programs {
  filter?: Bytecode;
  captures?: readonly Bytecode[];
}

/** Makes an event, still disabled: `create` sends the description to a channel, a counter or a notifier group. */
export function openTarget(
  target: Target,
  { filter, captures = [] }: Programs,
  create: (description: EventDescription) => Handle,
): Handle {
  if (!takesBytecode(target) && (filter || captures.length > 0)) throw new Error(`a ${target.kind} takes no bytecode`);
  const cleanup = new Cleanup();
  try {
    return closingOnFailure(create(describe(target, cleanup)), (handle) => {
      for (const offset of target.kind === "uprobe" ? target.offsets : []) {
        handle.send(requests.ADD_CALLSITE, eventCallsite.encode({ u: { uprobe: { offset } } }));
      }
      if (filter) handle.send(requests.FILTER, withHeader(filter));
      for (const [seqnum, capture] of captures.entries()) handle.send(requests.CAPTURE, withHeader(capture, seqnum));
    });
  } catch (error) {
    throw refusal(target, error);
  } finally {
    cleanup.close();
  }
}

export const switchTo = (handle: Handle, enabled: boolean): void =>
  handle.send(enabled ? requests.ENABLE : requests.DISABLE);

/** The wildcard that an unlisted call needs under its own token, with a filter that passes no call. */
export const wildcardFor = ({ exit }: Target & { kind: "syscall" }): [Target, Programs] => [
  { kind: "syscall", name: "*", exit },
  { filter: assembleFilter({ op: "integer", value: 0n }) },
];
