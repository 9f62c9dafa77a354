/**
 * Records that have left the rings and wait to be decoded. Unwinding is slow until a file's table has been read and the
 * code that does it has been compiled, and a ring holds stacks for only some hundredths of a second.
 */
import { recordHeader, RecordType } from "../../abi/perf-event.ts";
import type { RingRecords } from "./decoder.ts";
import type { Rings } from "./ring.ts";
import { unusedRoomIn } from "./stacks.ts";

/** Past this the rings are left to fill, and the kernel counts what they lose. */
const MAX_WAITING_BYTES = 256 << 20;
const MAX_SPARE_BUFFERS = 8;
const HEADER = recordHeader.offsets;

/** What the rings held at one time. */
export interface Round {
  samples: RingRecords[];
  changes: RingRecords[];
  changesWereFull: boolean;
}

export class Backlog {
  private readonly rounds: Round[] = [];
  private waitingBytes = 0;
  /** New buffers at this rate would keep the garbage collector busy. */
  private readonly spare: Buffer[] = [];

  constructor(
    private readonly rings: Rings,
    private readonly hasStacks: boolean,
  ) {}

  get length(): number {
    return this.rounds.length;
  }

  get isFull(): boolean {
    return this.waitingBytes >= MAX_WAITING_BYTES;
  }

  /** Empties the rings: those of samples first, so that the changes have all that came before them. */
  take(): Round {
    const samples = this.rings.samples.map((ring) => ({
      cpu: ring.cpu,
      records: this.hasStacks ? ring.read((records) => this.compacted(records)) : ring.take(),
    }));
    const changes = this.rings.changes.map((ring) => ({ cpu: ring.cpu, records: ring.take() }));
    const round = { samples, changes, changesWereFull: this.rings.changes.some(({ wasFull }) => wasFull) };
    this.waitingBytes += samples.reduce((sum, { records }) => sum + records.length, 0);
    this.rounds.push(round);
    return round;
  }

  /** The oldest round can be read until `use` returns. It may call `take`. */
  next(use: (round: Round) => void): void {
    const round = this.rounds.shift();
    if (round) use(round);
    for (const { records } of round?.samples ?? []) {
      this.waitingBytes -= records.length;
      if (this.hasStacks && records.length > 0) this.spare.unshift(Buffer.from(records.buffer));
    }
    this.spare.splice(MAX_SPARE_BUFFERS);
  }

  /** A copy without the room that each sample's stack did not fill. */
  private compacted(records: Buffer): Buffer {
    const view = new DataView(records.buffer, records.byteOffset, records.length);
    const parts: { at: number; size: number; room: ReturnType<typeof unusedRoomIn> }[] = [];
    let length = 0;
    for (let at = 0, size; at < records.length; at += size) {
      size = view.getUint16(at + HEADER.size, true);
      const room = view.getUint32(at + HEADER.type, true) === RecordType.SAMPLE ? unusedRoomIn(view, at) : undefined;
      parts.push({ at, size, room });
      length += size - (room?.unused ?? 0);
    }
    const fitting = length === 0 ? -1 : this.spare.findIndex((buffer) => buffer.length >= length);
    const [copy = Buffer.allocUnsafeSlow(length + (length >> 1))] = fitting < 0 ? [] : this.spare.splice(fitting, 1);
    let filled = 0;
    for (const { at, size, room: { sizeAt = 0, used = 0, unused = 0 } = {} } of parts) {
      const [first, gap] = [filled, unused > 0 ? sizeAt + 8 + used : at + size];
      filled += records.copy(copy, filled, at, gap);
      if (unused === 0) continue;
      filled += records.copy(copy, filled, gap + unused, at + size);
      copy.writeUInt16LE(size - unused, first + HEADER.size);
      copy.writeUInt32LE(used, first + sizeAt - at);
    }
    return copy.subarray(0, length);
  }
}
