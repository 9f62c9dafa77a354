import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { PerCpu } from "../tracer/kernel-counter.ts";
import type { Programs, Target } from "../tracer/target.ts";

/** A fixed number of slots in the kernel, each counting hits of one target. They start out disabled. */
export interface CounterMap {
  /** A slot that is connected more than once counts a hit once, if any of its filters passes. */
  connect(slot: number, target: Target, programs: Programs): Handle;
  disconnect(connection: Handle): void;
  /** Called once, when every slot has been connected. */
  prepare(): void;
  setEnabled(enabled: boolean): void;
  read(slot: number): PerCpu;
}
