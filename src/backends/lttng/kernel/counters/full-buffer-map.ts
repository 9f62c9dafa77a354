import type { CounterMap } from "./counter-map.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { PerCpu } from "../tracer/kernel-counter.ts";
import { NotifierGroup } from "../tracer/notifier-group.ts";
import type { Programs, Target } from "../tracer/target.ts";
import { type Tracer, calibrationProbe } from "../tracer/tracer.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { kprobesOff } from "../tracer/refusal.ts";

/** A group's buffer holds 1,424 empty records, and is full once a whole batch of them is lost. */
const FILL_BATCH = 50;
const MAX_FILL_BATCHES = 500;

/**
 * Counts hits on a tracer that can only count lost notifications. The group's buffer is filled once and never read,
 * so every later notification is lost, and its error counter is an exact count for each CPU.
 */
export class FullBufferMap implements CounterMap {
  private readonly group: NotifierGroup;
  private readonly connections = new Set<Handle>();
  private enabled = false;

  constructor(
    private readonly tracer: Tracer,
    private readonly slots: number,
    cleanup: Cleanup,
  ) {
    this.group = new NotifierGroup(tracer, slots + 1, cleanup);
  }

  connect(slot: number, target: Target, programs: Programs): Handle {
    const connection = this.group.add(slot, target, programs);
    this.group.setEnabled([connection], this.enabled);
    this.connections.add(connection);
    return connection;
  }

  disconnect(connection: Handle): void {
    this.connections.delete(connection);
    this.group.setEnabled([connection], false);
  }

  prepare(): void {
    const spare = this.slots;
    const filler = this.group.add(spare, calibrationProbe("kprobe"), {});
    this.group.setEnabled([filler], true);
    for (let batch = 0; this.group.errors.aggregate(spare) < FILL_BATCH; batch++) {
      if (batch === MAX_FILL_BATCHES)
        throw kprobesOff(`${this.tracer.name} counts through a kprobe, which does not fire`);
      this.group.errors.clear(spare);
      for (let i = 0; i < FILL_BATCH; i++) this.tracer.callCalibrationFunction();
    }
    this.group.setEnabled([filler], false);
  }

  setEnabled(enabled: boolean): void {
    if (enabled === this.enabled) return;
    this.enabled = enabled;
    this.group.setEnabled(this.connections, enabled);
  }

  read(slot: number): PerCpu {
    return this.group.errors.perCpu(slot);
  }
}
