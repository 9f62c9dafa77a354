import { requests } from "../../../../abi/lttng/requests.ts";
import { Cleanup } from "../../../../common/cleanup.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import { KernelCounter } from "./kernel-counter.ts";
import { isUnlisted, openTarget, switchTo, type Programs, type Target } from "./target.ts";
import type { Tracer } from "./tracer.ts";

/** Every change makes the tracer match each rule of a group against each event, so the cost grows with the cube. */
export const GROUP_SLOTS = 32;

/** Splits `items` into runs of at most `limit`. An unlisted call's wildcard is hundreds of events, so it goes apart. */
export function inGroups<T extends { target: Target }>(items: readonly T[], limit: number): T[][] {
  const groups: T[][] = [];
  for (const item of items.filter(({ target }) => !isUnlisted(target))) {
    const last = groups.at(-1);
    if (last && last.length < limit) last.push(item);
    else groups.push([item]);
  }
  return [...groups, ...items.filter(({ target }) => isUnlisted(target)).map((item) => [item])];
}

/** Notifiers that share one buffer and one error counter. The tracer frees them only all together. */
export class NotifierGroup {
  readonly errors: KernelCounter;
  private readonly group: Handle;
  private readonly cleanup = new Cleanup();
  private readonly enabled = new Set<Handle>();
  /** The notifiers that must be disabled before the group closes. */
  private readonly guarded = new Set<Handle>();

  constructor(
    private readonly tracer: Tracer,
    slots: number,
    owner: Cleanup,
  ) {
    owner.defer(() => this.close());
    const { errorCounter, arithmetic, bitness } = tracer.dialect;
    this.group = this.cleanup.own(tracer.control.open(requests.EVENT_NOTIFIER_GROUP_CREATE));
    const configuration = errorCounter.argument.encode({
      arithmetic: arithmetic.COUNTER_ARITHMETIC_MODULAR,
      bitness: bitness.COUNTER_BITNESS_64,
      number_dimensions: 1,
      dimensions: [{ size: slots }],
    });
    this.errors = new KernelCounter(this.cleanup.own(this.group.open(errorCounter, configuration)), slots);
  }

  /**
   * Adds a disabled notifier, whose token and error index are both `slot`. A new target zeroes its index, so a slot
   * serves one target. The same target again is the same notifier: it fires once if either filter passes.
   */
  add(slot: number, target: Target, programs: Programs): Handle {
    // Given an index past the end, 2.13 frees the notifier and goes on using it.
    if (!(slot >= 0 && slot < this.errors.size)) throw new RangeError(`the group has no slot ${slot}`);
    const { notifier } = this.tracer.dialect;
    const handle = openTarget(target, programs, (description) => {
      const event = { ...description, token: slot };
      return this.group.open(notifier, notifier.argument.encode({ event, error_counter_index: slot }));
    });
    if (target.kind === "syscall" && this.tracer.crashGuard) this.guarded.add(handle);
    return this.cleanup.own(handle);
  }

  setEnabled(handles: Iterable<Handle>, enabled: boolean): void {
    if (enabled && this.guarded.size > 0) this.tracer.crashGuard?.cover(this, [...this.guarded]);
    for (const handle of handles) {
      if (this.enabled.has(handle) === enabled) continue;
      switchTo(handle, enabled);
      if (enabled) this.enabled.add(handle);
      else this.enabled.delete(handle);
    }
  }

  openStream(): Handle {
    return this.cleanup.own(this.group.open(requests.EVENT_NOTIFIER_GROUP_NOTIFICATION_FD));
  }

  private close(): void {
    const unsafe = [...this.guarded].filter((handle) => this.enabled.has(handle));
    this.setEnabled(unsafe, false);
    if (unsafe.length > 0) this.tracer.quiesce();
    this.tracer.crashGuard?.release(this);
    this.cleanup.close();
  }
}
