import { fixed } from "../../../../abi/lttng/counter-structs.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { possibleCpuCount } from "../../../../sys/kernel/cpus.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";

/** A count for each possible CPU. */
export type PerCpu = readonly bigint[];

export const noHits = (): bigint[] => Array<bigint>(possibleCpuCount()).fill(0n);
export const sumOf = (counts: PerCpu | undefined): bigint => counts?.reduce((sum, count) => sum + count, 0n) ?? 0n;

export const added = (left: PerCpu, right: PerCpu): PerCpu => left.map((count, cpu) => count + (right[cpu] ?? 0n));

export function addTo(totals: Map<string, PerCpu>, cell: string, counts: PerCpu): void {
  totals.set(cell, added(totals.get(cell) ?? noHits(), counts));
}

/** A group's or a session's counter: one dimension of 64-bit values for each CPU. */
export class KernelCounter {
  private readonly lastRead = new Map<number, PerCpu>();

  constructor(
    readonly handle: Handle,
    readonly size: number,
  ) {}

  private at(index: number): { number_dimensions: number; dimension_indexes: number[] } {
    return { number_dimensions: 1, dimension_indexes: [index] };
  }

  read(index: number, cpu: number): bigint {
    const argument = fixed.counter_read.encode({ index: this.at(index), cpu });
    this.handle.send(requests.COUNTER_READ, argument);
    return fixed.counter_read.decode(argument).value.value;
  }

  aggregate(index: number): bigint {
    const argument = fixed.counter_aggregate.encode({ index: this.at(index) });
    this.handle.send(requests.COUNTER_AGGREGATE, argument);
    return fixed.counter_aggregate.decode(argument).value.value;
  }

  /** Clearing loses the hits since the last read, so a reset subtracts a reading instead. */
  clear(index: number): void {
    this.handle.send(requests.COUNTER_CLEAR, fixed.counter_clear.encode({ index: this.at(index) }));
    this.lastRead.delete(index);
  }

  /** Values only grow, so an unchanged sum spares a request for each CPU. */
  perCpu(index: number): PerCpu {
    const last = this.lastRead.get(index) ?? noHits();
    if (this.aggregate(index) === sumOf(last)) return last;
    const counts = last.map((_, cpu) => this.read(index, cpu));
    this.lastRead.set(index, counts);
    return counts;
  }
}
