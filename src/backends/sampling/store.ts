import { SAMPLE_COUNTER_SHIFT, SAMPLE_IN_KERNEL, sampleLp64 } from "../../abi/tprof.ts";
import type { ProfileStatus } from "../../counting/sampler.ts";
import type { SampleReceiver } from "./source.ts";

/** Where samples go. Of the receiver's methods only `flush` throws. */
export interface SampleStore extends Omit<SampleReceiver, "fail"> {
  /** What was handed over, but could not be kept. */
  readonly dropped: { samples: bigint; batches: bigint };
  /** Replaces any earlier profile at the destination. */
  commit(): void;
  /** In place of `commit`: leaves the destination as it was. */
  abandon(): void;
  finish(status: ProfileStatus): void;
}

export interface Sample {
  pid: number;
  cpu: number;
  counter: number;
  kernel: boolean;
  pc: bigint;
}

export function sampleAt(records: Buffer, at: number, recordSize: number): Sample {
  const { s_pid, s_cpuid, s_flags, s_pc } = sampleLp64.offsets;
  const flags = records.readUInt32LE(at + s_flags);
  return {
    pid: records.readUInt32LE(at + s_pid),
    cpu: records.readUInt32LE(at + s_cpuid),
    counter: flags >>> SAMPLE_COUNTER_SHIFT,
    kernel: (flags & SAMPLE_IN_KERNEL) !== 0,
    pc: recordSize === sampleLp64.size ? records.readBigUInt64LE(at + s_pc) : BigInt(records.readUInt32LE(at + s_pc)),
  };
}
