/** Turns the rings' records into NetBSD's samples, each in its place among the changes to the processes. */
import {
  cgroupRecord,
  lostRecord,
  lostSamplesRecord,
  recordHeader,
  RecordMisc,
  RecordType,
  sampleRecord,
} from "../../abi/perf-event.ts";
import { SAMPLE_COUNTER_SHIFT, SAMPLE_IN_KERNEL, sampleLp64 } from "../../abi/tprof.ts";
import type { ProcessChange, SampleReceiver } from "../sampling/source.ts";
import { untilNul } from "../../abi/layout.ts";
import type { SamplePicker } from "./picker.ts";
import { changesIn } from "./processes.ts";
import { stackAt } from "./stacks.ts";

/** What was taken from one CPU's ring. */
export interface RingRecords {
  cpu: number;
  records: Buffer;
}

interface Cursor extends RingRecords {
  at: number;
  samples: number;
}

interface TimedChanges {
  time: number;
  changes: ProcessChange[];
  overdue: boolean;
}

const HEADER = recordHeader.offsets;
const FROM = sampleRecord.offsets;
const TO = sampleLp64.offsets;

/** As a number, which is quicker than a bigint and true to within nanoseconds. */
const wideAt = (buffer: Buffer, at: number): number => buffer.readUInt32LE(at + 4) * 2 ** 32 + buffer.readUInt32LE(at);

function countRecords(records: Buffer): number {
  let count = 0;
  for (let at = 0; at < records.length; at += records.readUInt16LE(at + HEADER.size)) count++;
  return count;
}

export function* recordsIn(records: Buffer): Generator<Buffer> {
  for (let at = 0; at < records.length;) yield records.subarray(at, (at += records.readUInt16LE(at + HEADER.size)));
}

export class Decoder {
  sample = 0;
  buf = 0;
  emptybuf = 0;
  /** Samples that met a full ring, as far as the rings have said so yet. */
  lostInRings = 0n;
  /** Samples that the hardware lost. */
  lostInHardware = 0n;
  lostChanges = 0n;
  throttles = 0;
  /** How many samples each counter gave, picked or not. */
  readonly taken: number[] = [];
  private waiting: TimedChanges[] = [];
  private output = Buffer.alloc(0);
  private filled = 0;

  constructor(
    /** By the id that the kernel gives each descriptor. */
    private readonly counters: ReadonlyMap<number, number>,
    /** Given if the samples have stacks. It is called after each, since one may take long. */
    private readonly betweenStacks: (() => void) | undefined,
    private readonly picker: SamplePicker | undefined,
  ) {}

  /**
   * `changes` must have been taken after `samples`, so that it has all that came before them. Changes later than every
   * sample wait one round, since the samples just before them may still be in a ring.
   */
  deliver(samples: RingRecords[], changes: RingRecords[], receiver: SampleReceiver): void {
    this.picker?.beginRound();
    for (const { records } of changes) this.queueChanges(records);
    this.waiting.sort((a, b) => a.time - b.time);
    const count = samples.reduce((sum, { records }) => sum + countRecords(records), 0);
    this.output = Buffer.allocUnsafeSlow(count * sampleLp64.size);
    this.filled = 0;

    const cursors = samples.map((taken): Cursor => ({ ...taken, at: 0, samples: 0 }));
    const postponed: TimedChanges[] = [];
    for (const entry of this.waiting) {
      for (const cursor of cursors) this.advance(cursor, entry.time, receiver);
      const due = entry.overdue || cursors.some(({ at, records }) => at < records.length);
      if (due && postponed.length === 0) this.note(entry.changes, receiver);
      else postponed.push({ ...entry, overdue: true });
    }
    this.waiting = postponed;
    for (const cursor of cursors) {
      this.advance(cursor, Infinity, receiver);
      this.sample += cursor.samples;
      if (cursor.samples > 0) this.buf++;
      else this.emptybuf++;
    }
    receiver.flush();
  }

  note(changes: readonly ProcessChange[], receiver: SampleReceiver): void {
    for (const change of changes) {
      this.picker?.note(change);
      receiver.note(change);
    }
  }

  private queueChanges(records: Buffer): void {
    for (const record of recordsIn(records)) {
      const { type, size } = recordHeader.decode(record);
      if (type === RecordType.LOST) this.lostChanges += lostRecord.decode(record).lost;
      if (type === RecordType.CGROUP) {
        const path = untilNul(record.subarray(cgroupRecord.size)).toString();
        this.picker?.noteCgroup(wideAt(record, cgroupRecord.offsets.id), path);
      }
      const changes = changesIn(record);
      if (changes.length > 0) this.waiting.push({ time: wideAt(record, size - 8), changes, overdue: false });
    }
  }

  /** Hands over the samples of one ring that were taken before `time`. */
  private advance(cursor: Cursor, time: number, receiver: SampleReceiver): void {
    const { records } = cursor;
    const view = new DataView(records.buffer, records.byteOffset, records.length);
    let start = this.filled;
    for (; cursor.at < records.length; cursor.at += records.readUInt16LE(cursor.at + HEADER.size)) {
      const { at } = cursor;
      const type = records.readUInt32LE(at + HEADER.type);
      if (type === RecordType.SAMPLE) {
        if (wideAt(records, at + FROM.time) >= time) break;
        const counter = this.counters.get(wideAt(records, at + FROM.id));
        if (counter === undefined) throw new Error("a sample names an event that was not opened");
        this.taken[counter] = (this.taken[counter] ?? 0) + 1;
        const last = at + records.readUInt16LE(at + HEADER.size) - 8;
        if (this.picker?.picks(records.readUInt32LE(at + FROM.pid), wideAt(records, last)) === false) continue;
        this.convert(cursor, counter);
        if (!this.betweenStacks) continue;
        receiver.add(this.output.subarray(start, (start = this.filled)), [stackAt(view, at)]);
        this.betweenStacks();
      } else if (type === RecordType.LOST) {
        this.lostInRings += lostRecord.decode(records, at).lost;
      } else if (type === RecordType.LOST_SAMPLES) {
        this.lostInHardware += lostSamplesRecord.decode(records, at).lost;
      } else if (type === RecordType.THROTTLE) {
        this.throttles++;
      }
    }
    if (this.filled > start) receiver.add(this.output.subarray(start, this.filled));
  }

  private convert(cursor: Cursor, counter: number): void {
    const { records, at, cpu } = cursor;
    const { output, filled } = this;
    const inKernel = (records.readUInt16LE(at + HEADER.misc) & RecordMisc.CPUMODE_MASK) === RecordMisc.KERNEL;
    output.writeUInt32LE(records.readUInt32LE(at + FROM.pid), filled + TO.s_pid);
    output.writeUInt32LE(records.readUInt32LE(at + FROM.tid), filled + TO.s_lwpid);
    output.writeUInt32LE(cpu, filled + TO.s_cpuid);
    output.writeUInt32LE((counter << SAMPLE_COUNTER_SHIFT) | (inKernel ? SAMPLE_IN_KERNEL : 0), filled + TO.s_flags);
    output.writeUInt32LE(records.readUInt32LE(at + FROM.ip), filled + TO.s_pc);
    output.writeUInt32LE(records.readUInt32LE(at + FROM.ip + 4), filled + TO.s_pc + 4);
    this.filled += sampleLp64.size;
    cursor.samples++;
  }
}
