import { readSync } from "node:fs";
import { notification } from "../../../../abi/lttng/structs.ts";
import type { Value } from "../../../../query/value.ts";
import { type Handle, setNonBlocking } from "../../../../sys/kernel/lttng.ts";
import type { PerCpu } from "../tracer/kernel-counter.ts";
import { NotifierGroup } from "../tracer/notifier-group.ts";
import type { CapturePlan } from "../../bytecode/captures.ts";
import type { TracerRule } from "../events/selection.ts";
import { isUnlisted } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { unlessErrno } from "../../../../common/errors.ts";

/** A group's buffer: 16 pages of 4,096 bytes, fixed in the tracer. */
export const KERNEL_BUFFER_BYTES = 65536;

export interface NotifierRule extends TracerRule {
  /** Gives the user's captures, then the process id if the target has one. */
  captures: CapturePlan;
}

interface Notification {
  token: number;
  captures: Buffer;
  size: number;
}

/** The whole records at the start of `bytes`, and what is left of the next one. */
export function splitNotifications(bytes: Buffer): { records: Notification[]; rest: Buffer } {
  const records: Notification[] = [];
  let at = 0;
  while (at + notification.size <= bytes.length) {
    const { token, capture_buf_size } = notification.decode(bytes, at);
    const size = notification.size + capture_buf_size;
    if (at + size > bytes.length) break;
    records.push({ token: Number(token), captures: bytes.subarray(at + notification.size, at + size), size });
    at += size;
  }
  return { records, rest: bytes.subarray(at) };
}

let chunk: Buffer | undefined;

/**
 * A group whose records are read: each rule has a token and an error index of its own. It starts out disabled.
 * The user's error counter cannot be the tracer's, because the tracer zeroes an index whenever a notifier is added to
 * it. So hitctl reads the losses from these indexes, and adds them to that counter itself.
 */
export class NotifierRuleGroup {
  readonly stream: Handle;
  /** The start of a record that the last read split. */
  private rest: Buffer = Buffer.alloc(0);
  private readonly group: NotifierGroup;
  private readonly switches: Handle[];
  private hasBegun = false;

  constructor(
    private readonly tracer: Tracer,
    private readonly rules: readonly NotifierRule[],
    cleanup: Cleanup,
  ) {
    this.group = new NotifierGroup(tracer, rules.length, cleanup);
    this.stream = this.group.openStream();
    setNonBlocking(this.stream);
    this.switches = rules.map(({ target, filter, captures }, slot) => {
      // Two rules under one token would disagree on the number of captures, so here the wildcard is the only one.
      const enabled = isUnlisted(target) ? { ...target, name: "*" } : target;
      return this.group.add(slot, enabled, { filter, captures: captures.programs });
    });
  }

  setEnabled(enabled: boolean): void {
    this.group.setEnabled(this.switches, enabled);
    if (enabled && !this.hasBegun) this.begin();
  }

  /** When first enabled, an event can fire before its filter and captures apply. So what came until now is dropped. */
  private begin(): void {
    this.hasBegun = true;
    this.tracer.quiesce();
    this.read();
    for (const slot of this.rules.keys()) this.group.errors.clear(slot);
  }

  losses(): PerCpu[] {
    return this.rules.map((_, slot) => this.group.errors.perCpu(slot));
  }

  /** At least every record that was in the buffer when the call began. */
  private read(): Notification[] {
    const into = (chunk ??= Buffer.alloc(KERNEL_BUFFER_BYTES));
    const size = unlessErrno(["EAGAIN"], () => readSync(this.stream.fd, into, 0, into.length, null)) ?? 0;
    const { records, rest } = splitNotifications(Buffer.concat([this.rest, into.subarray(0, size)]));
    this.rest = rest;
    return records;
  }

  /** `size` is that in the kernel's buffer. */
  take(): { values: Value[]; size: number }[] {
    return this.read().map(({ token, captures, size }) => ({
      values: this.rules[token]?.captures.decode(captures) ?? [],
      size,
    }));
  }
}
