import { HitctlError } from "../../../../common/errors.ts";
import type { CounterMap } from "./counter-map.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { PerCpu } from "../tracer/kernel-counter.ts";
import { NotifierGroup } from "../tracer/notifier-group.ts";
import type { Programs, Target } from "../tracer/target.ts";
import { CALIBRATION_FUNCTION, type Tracer } from "../tracer/tracer.ts";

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
  ) {
    this.group = new NotifierGroup(tracer, slots + 1);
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
    const filler = this.group.add(spare, { kind: "kprobe", name: CALIBRATION_FUNCTION, offset: 0n }, {});
    this.group.setEnabled([filler], true);
    for (let batch = 0; this.group.errors.aggregate(spare) < FILL_BATCH; batch++) {
      if (batch === MAX_FILL_BATCHES) {
        throw new HitctlError("KERNEL_REFUSED", `a kprobe does not fire, and ${this.tracer.name} needs one to count`, {
          hint: "check that /sys/kernel/debug/kprobes/enabled is 1",
        });
      }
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

  close(): void {
    this.group.close();
  }
}
