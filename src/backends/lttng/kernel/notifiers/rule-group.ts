import type { Value } from "../../../../query/value.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { PerCpu } from "../tracer/kernel-counter.ts";
import { NotificationStream } from "../tracer/notification-stream.ts";
import { NotifierGroup } from "../tracer/notifier-group.ts";
import type { NotifierRule } from "./notifier-plan.ts";
import { isUnlisted } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";

export interface SentRecord {
  values: Value[];
  /** In the kernel's buffer. */
  size: number;
}

/** A group whose records are read: each rule has a token and an error index of its own. It starts out disabled. */
export class NotifierRuleGroup {
  readonly stream: NotificationStream;
  private readonly group: NotifierGroup;
  private readonly switches: Handle[];
  private hasBegun = false;

  constructor(
    private readonly tracer: Tracer,
    private readonly rules: readonly NotifierRule[],
  ) {
    this.group = new NotifierGroup(tracer, rules.length);
    try {
      this.stream = new NotificationStream(this.group.openStream());
      this.switches = rules.map(({ target, filter, captures }, slot) => {
        // Two rules under one token would disagree on the number of captures, so here the wildcard is the only one.
        const enabled = isUnlisted(target) ? { ...target, name: "*" } : target;
        return this.group.add(slot, enabled, { filter, captures: captures.programs });
      });
    } catch (error) {
      this.close();
      throw error;
    }
  }

  setEnabled(enabled: boolean): void {
    this.group.setEnabled(this.switches, enabled);
    if (enabled && !this.hasBegun) this.begin();
  }

  /** When first enabled, an event can fire before its filter and captures apply. So what came until now is dropped. */
  private begin(): void {
    this.hasBegun = true;
    this.tracer.quiesce();
    this.stream.take();
    for (const slot of this.rules.keys()) this.group.errors.clear(slot);
  }

  /** For each rule. */
  losses(): PerCpu[] {
    return this.rules.map((_, slot) => this.group.errors.perCpu(slot));
  }

  take(): SentRecord[] {
    return this.stream
      .take()
      .map(({ token, captures, size }) => ({ values: this.rules[token]?.captures.decode(captures) ?? [], size }));
  }

  close(): void {
    this.group.close();
  }
}
