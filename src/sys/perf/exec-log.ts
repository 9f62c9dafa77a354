/** What a tree of processes executes and maps, from the records of a perf event that they inherit. */
import { untilNul } from "../../abi/layout.ts";
import * as perf from "../../abi/perf-event.ts";
import { Cleanup, closingOnFailure } from "../../common/cleanup.ts";
import { textFromBytes } from "../../common/text.ts";
import { monotonicClock, Ring } from "./ring.ts";

const RING_SIZE = 128 << 10;
const MAX_NAMED = 8;

const { mmap, mmap2, comm, comm_exec, task, sample_id_all } = perf.AttrFlag;

/** Reports forks, execs, names and executable mappings, each with its time in its last 8 bytes. */
export const trackerAttributes = {
  ...perf.dummyEvent,
  sample_type: perf.SampleField.TIME,
  clockid: monotonicClock.clockid,
  flags: monotonicClock.flags | perf.USER_MODE | mmap | mmap2 | comm | comm_exec | task | sample_id_all,
};

export interface ExecListener {
  executed(pid: number, name: string): void;
  mapped(pid: number, path: Buffer): void;
  exited(pid: number): void;
}

/** Reads a tracker's records in the order of their times, whichever CPU they came from. */
export class ExecLog {
  /** The first few processes that the kernel took the inherited events from, each as `name (pid N)`. */
  readonly released: string[] = [];
  releasedCount = 0;
  /** Whether records may have been lost. */
  hasGaps = false;
  /** The names of the processes that have executed a program, and mapped none of it yet. */
  private readonly executing = new Map<number, string>();
  private waiting: { time: bigint; record: Buffer }[] = [];

  constructor(private readonly listener?: ExecListener) {}

  /** Takes what every ring held. A record is handled a round later, when all that came before it has been taken. */
  addRound(taken: readonly Buffer[], wasFull: boolean): void {
    const settled = this.waiting.at(-1)?.time ?? -1n;
    this.hasGaps ||= wasFull;
    for (const records of taken) {
      for (let at = 0; at < records.length;) {
        const record = records.subarray(at, (at += records.readUInt16LE(at + perf.recordHeader.offsets.size)));
        this.waiting.push({ time: record.readBigUInt64LE(record.length - 8), record });
      }
    }
    this.waiting.sort((a, b) => Number(a.time - b.time));
    const due = this.waiting.findLastIndex(({ time }) => time <= settled) + 1;
    for (const { record } of this.waiting.splice(0, due)) this.handle(record);
  }

  private handle(record: Buffer): void {
    const { type, misc } = perf.recordHeader.decode(record);
    if (type === perf.RecordType.LOST) return this.executing.clear();
    const { pid } = perf.commRecord.decode(record);
    if (type === perf.RecordType.COMM && misc & perf.RecordMisc.COMM_EXEC) {
      const name = textFromBytes(untilNul(record.subarray(perf.commRecord.size)));
      this.executing.set(pid, name);
      this.listener?.executed(pid, name);
    } else if (type === perf.RecordType.MMAP2) {
      this.executing.delete(pid);
      this.listener?.mapped(pid, untilNul(record.subarray(perf.mmap2Record.size)));
    } else if (type === perf.RecordType.EXIT && perf.forkRecord.decode(record).tid === pid) {
      // The kernel lets go of a setuid program as if it had ended, after naming it and before mapping it.
      const name = this.executing.get(pid);
      if (name !== undefined && this.releasedCount++ < MAX_NAMED) this.released.push(`${name} (pid ${pid})`);
      this.executing.delete(pid);
      this.listener?.exited(pid);
    }
  }
}

/** Feeds `log` from the descriptors of a tracker, through rings of its own. */
export class ExecRings {
  private readonly cleanup = new Cleanup();
  private readonly rings = new Map<number, Ring>();

  constructor(
    private readonly log: ExecLog,
    handles: readonly { cpu: number; fd: number }[],
  ) {
    closingOnFailure(this, () => {
      for (const { cpu, fd } of handles) {
        const ring = this.rings.get(cpu) ?? this.cleanup.own(new Ring(cpu, RING_SIZE));
        this.rings.set(cpu, ring);
        ring.receiveFrom(fd);
      }
      for (const ring of this.rings.values()) ring.watch(() => this.takeRound());
    });
  }

  /** Makes the log handle every record that has been written so far. */
  catchUp(): void {
    this.takeRound();
    this.takeRound();
  }

  close(): void {
    this.rings.clear();
    this.cleanup.close();
  }

  private takeRound(): void {
    const rings = [...this.rings.values()];
    const taken = rings.map((ring) => ring.take());
    const wasFull = rings.some((ring) => ring.wasFull);
    this.log.addRound(taken, wasFull);
  }
}
