/** NetBSD's tprof.out: records end to end, with no header to say how long one is. */
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import {
  SAMPLE_COUNTER_SHIFT,
  SAMPLE_IN_KERNEL,
  sampleIlp32,
  sampleLp64,
  TPROF_MAXCOUNTERS,
} from "../../../abi/tprof.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import { RECORD_SIZES, type RecordSize } from "../../../counting/sampler.ts";
import { unreadableFile } from "../../../symbols/input-file.ts";
import { joinAddress, type Address } from "../../../symbols/addresses/function-table.ts";

/** A whole number of records of either size. */
const CHUNK_BYTES = sampleLp64.size * sampleIlp32.size * 2048;

const wordAt = (member: keyof typeof sampleLp64.offsets): number => sampleLp64.offsets[member] / 4;
const PID = wordAt("s_pid");
const LWP = wordAt("s_lwpid");
const CPU = wordAt("s_cpuid");
const FLAGS = wordAt("s_flags");
const PC = wordAt("s_pc");

/** Linux's bounds, which are wider than NetBSD's. A task that is exiting may have the id -1. */
const isPlausibleId = (id: number): boolean => id <= 2 ** 22 || id === 0xffffffff;
const MAX_PLAUSIBLE_CPU = 8191;
const KNOWN_FLAGS = ((TPROF_MAXCOUNTERS - 1) << SAMPLE_COUNTER_SHIFT) | SAMPLE_IN_KERNEL;

/** Read at the wrong size, at most half of the records look right. */
const MIN_PLAUSIBLE_SHARE = 0.9;

/** One record; `next` overwrites it. */
export interface Sample {
  pid: number;
  lwp: number;
  cpu: number;
  kernel: boolean;
  counter: number;
  address: Address;
  /** The halves of the address, which are exact whatever it is. */
  high: number;
  low: number;
}

/** Reads from start to end, so the file may be a pipe. */
export class SampleFile {
  readonly sample: Sample = { pid: 0, lwp: 0, cpu: 0, kernel: false, counter: 0, address: 0.5, high: 0, low: 0 };
  /** How many records `next` has given. */
  count = 0;
  private readonly fd: number;
  private readonly size: number | undefined;
  private readonly words = new Uint32Array(CHUNK_BYTES / 4);
  private readonly bytes = Buffer.from(this.words.buffer);
  private filled = 0;
  private position = 0;
  private consumed = 0;

  constructor(
    readonly path: string,
    cleanup: Cleanup,
    private readonly onProgress?: (fraction: number) => void,
  ) {
    try {
      this.fd = openSync(path, "r");
    } catch (cause) {
      throw unreadableFile(path, cause);
    }
    cleanup.defer(() => closeSync(this.fd));
    const status = fstatSync(this.fd);
    if (status.isDirectory() || status.isCharacterDevice() || status.isBlockDevice()) {
      throw this.bad("is not a file", "name the file that hitctl tprof start or monitor wrote");
    }
    this.fill();
    this.size = status.isFile() ? status.size : this.filled < CHUNK_BYTES ? this.filled : undefined;
  }

  /** The bytes after the last whole record, once `next` has returned false. */
  get leftOver(): number {
    return this.filled - this.position;
  }

  /** The address in the first record. Like `guessRecordSize`, it is for use before `next`. */
  firstAddress(recordSize: RecordSize): bigint | undefined {
    if (this.filled < recordSize) return undefined;
    return BigInt((recordSize === sampleLp64.size ? sampleLp64 : sampleIlp32).decode(this.bytes).s_pc);
  }

  /** By which size gives likely records, and then by the file's length. Undefined if it holds no whole record. */
  guessRecordSize(): RecordSize | undefined {
    if (this.filled < sampleIlp32.size) return undefined;
    const likely = RECORD_SIZES.filter((size) => this.plausibleShare(size) >= MIN_PLAUSIBLE_SHARE);
    const fitting = likely.length > 1 ? likely.filter((size) => (this.size ?? 0) % size === 0) : likely;
    if (fitting.length === 1) return fitting[0];
    const settle = "--record-size 24 for a 64-bit machine, or --record-size 20 for a 32-bit one";
    if (likely.length === 0) throw this.bad("does not look like a profile", `if it is one, give ${settle}`);
    throw this.bad("has an ambiguous record size: it reads as 20 or as 24 bytes", `give ${settle}`);
  }

  next(recordSize: RecordSize): boolean {
    if (this.position === CHUNK_BYTES) this.fill();
    if (this.position + recordSize > this.filled) return false;
    const { words, sample } = this;
    const at = this.position >>> 2;
    const flags = words[at + FLAGS] ?? 0;
    sample.pid = words[at + PID] ?? 0;
    sample.lwp = words[at + LWP] ?? 0;
    sample.cpu = words[at + CPU] ?? 0;
    sample.kernel = (flags & SAMPLE_IN_KERNEL) !== 0;
    sample.counter = flags >>> SAMPLE_COUNTER_SHIFT;
    sample.low = words[at + PC] ?? 0;
    sample.high = recordSize === sampleLp64.size ? (words[at + PC + 1] ?? 0) : 0;
    sample.address = joinAddress(sample.high, sample.low);
    this.position += recordSize;
    this.count++;
    if (sample.counter < TPROF_MAXCOUNTERS) return true;
    throw this.bad(
      `is damaged: sample ${this.count} names counter ${sample.counter}`,
      `check that its records have ${recordSize} bytes; head -c ${(this.count - 1) * recordSize} keeps those before it`,
    );
  }

  private bad(problem: string, hint: string): HitctlError {
    return new HitctlError("BAD_PROFILE", `${this.path} ${problem}`, { hint });
  }

  private plausibleShare(recordSize: RecordSize): number {
    const records = Math.floor(this.filled / recordSize);
    let plausible = 0;
    for (let record = 0; record < records; record++) {
      const word = (position: number): number => this.words[(record * recordSize) / 4 + position] ?? 0;
      const hasIds = isPlausibleId(word(PID)) && isPlausibleId(word(LWP)) && word(CPU) <= MAX_PLAUSIBLE_CPU;
      if (hasIds && (word(FLAGS) & ~KNOWN_FLAGS) === 0) plausible++;
    }
    return records === 0 ? 0 : plausible / records;
  }

  private fill(): void {
    this.consumed += this.filled;
    if (this.size) this.onProgress?.(Math.min(1, this.consumed / this.size));
    this.filled = this.position = 0;
    try {
      while (this.filled < CHUNK_BYTES) {
        const count = readSync(this.fd, this.bytes, this.filled, CHUNK_BYTES - this.filled, null);
        if (count === 0) break;
        this.filled += count;
      }
    } catch (cause) {
      throw unreadableFile(this.path, cause);
    }
  }
}
