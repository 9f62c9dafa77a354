import { read } from "node:fs";
import { promisify } from "node:util";
import { ParamFlag, sampleLp64 } from "../../abi/tprof.ts";
import { errnoOf, HitctlError } from "../../common/errors.ts";
import { periodOf, SAMPLES_PER_SECOND } from "../../counting/event-spec.ts";
import type { EventSpec, ProfileEvent, ProfileRequest } from "../../counting/sampler.ts";
import { checkCounterCount } from "../sampling/source.ts";
import type { SampleDriver, SampleReceiver, SampleSource } from "../sampling/source.ts";
import { membersGiven, rootsOf } from "../../query/scope.ts";
import { Device } from "./device.ts";
import { eventCode, type Processor } from "./events.ts";
import { closingAfter, closingOnFailure } from "../../common/cleanup.ts";

/** Four of the driver's buffers. */
const RECORDS_PER_READ = 40_000;

/** The driver scales a period that follows from the processor's clock, and tells neither. No clock is faster than this. */
const FASTEST_CLOCK_HZ = 8_000_000_000n;

/** The driver would cut a longer period short without a word, and after a scale go on adding the whole of it to the totals. */
function checkPeriod(name: string, rate: EventSpec["rate"], { ident, maxPeriod }: Processor): void {
  const longestDefault = FASTEST_CLOCK_HZ / BigInt(SAMPLES_PER_SECOND);
  if (!rate || periodOf(rate, longestDefault) <= maxPeriod) return;
  const room = `${ident} counters take at most ${maxPeriod} events per sample`;
  const longest = `${name},=${maxPeriod}`;
  if ("period" in rate) {
    throw new HitctlError("OUT_OF_RANGE", `the period of ${name} is too long: ${room}`, {
      hint: `give a shorter one, up to ${longest}`,
    });
  }
  const leastScale = Number(longestDefault) / Number(maxPeriod);
  const [what, least] =
    rate.hertz === undefined
      ? ["scale", `a scale of at least ${(leastScale * 1.01).toPrecision(3)}`]
      : ["frequency", `-F ${Math.ceil(leastScale * SAMPLES_PER_SECOND)} or more`];
  throw new HitctlError("OUT_OF_RANGE", `the ${what} of ${name} may make its period too long: ${room}`, {
    hint: `give ${least}, or the period itself, up to ${longest}`,
  });
}

function rateParameters(rate: EventSpec["rate"]): { flag: bigint; value: bigint } {
  if (rate === undefined) return { flag: 0n, value: 0n };
  if ("period" in rate) return { flag: ParamFlag.VALUE2_TRIGGERCOUNT, value: rate.period };
  return { flag: ParamFlag.VALUE2_SCALE, value: rate.factor };
}

function configure(device: Device, spec: EventSpec, counter: number, sampling: boolean): ProfileEvent {
  const name = spec.name ?? device.processor.defaultEvent;
  const { user, kernel } = spec.modes ?? { user: spec.name !== undefined, kernel: true };
  const { event, unit } = eventCode(device.processor, name);
  if (sampling) checkPeriod(name, spec.rate, device.processor);
  const rate = rateParameters(spec.rate);
  const modes = (user ? ParamFlag.USER : 0n) | (kernel ? ParamFlag.KERN : 0n);
  const p_flags = modes | (sampling ? ParamFlag.PROFILE : 0n) | rate.flag;
  if (!device.configure({ p_counter: counter, p_event: event, p_unit: unit, p_flags, p_value2: rate.value })) {
    throw new HitctlError("KERNEL_REFUSED", `this processor does not have the event ${name}`, {
      hint: "try another from hitctl tprof list",
    });
  }
  return { name, user, kernel, period: spec.rate && "period" in spec.rate ? spec.rate.period : null };
}

/** The device, with a profile's counters configured on it. */
class DeviceSource extends Device implements SampleSource {
  readonly events: ProfileEvent[] = [];
  private readonly onlyPids: ReadonlySet<number> | undefined;
  private filtered = 0n;
  private reading: Promise<void> | undefined;

  constructor(request: ProfileRequest) {
    super();
    const { events, output, target } = request;
    const pids = target.kind === "process" ? [target.pid] : target.kind === "scope" ? rootsOf(target.scope) : undefined;
    this.onlyPids = pids && new Set(pids);
    closingOnFailure(this, () => {
      checkSupported(request);
      checkCounterCount(request, this.info);
      this.events.push(...events.map((spec, counter) => configure(this, spec, counter, output.kind !== "none")));
    });
  }

  drainInto(receiver: SampleReceiver): void {
    this.reading = this.readToEnd(receiver).catch((error: unknown) => receiver.fail(error));
  }

  /** The driver hands its buffers over at its own pace. */
  catchUp(): void {}

  async finish(): Promise<void> {
    await this.reading;
  }

  measure(): ReturnType<SampleSource["measure"]> {
    const statistics = this.statistics();
    statistics.sample -= this.filtered;
    return { statistics, filtered: this.filtered, counts: this.counts(this.events.length), caveats: [] };
  }

  /** A read blocks, in Node's thread pool, while any counter runs; after the last STOP it gives the rest and then 0. */
  private async readToEnd(receiver: SampleReceiver): Promise<void> {
    const { recordSize } = this.info;
    const buffer = Buffer.alloc(RECORDS_PER_READ * recordSize);
    for (let held = 0; ;) {
      const bytesRead = await this.readInto(buffer.subarray(held));
      if (bytesRead === 0) return;
      const filled = held + bytesRead;
      held = filled % recordSize;
      receiver.add(this.select(buffer.subarray(0, filled - held)));
      receiver.flush();
      buffer.copyWithin(0, filled - held, filled);
    }
  }

  /** A signal ends the wait for samples, and takes none. Node leaves it to the caller to read again. */
  private async readInto(buffer: Buffer): Promise<number> {
    for (;;) {
      try {
        return (await promisify(read)(this.fd, buffer, 0, buffer.length, null)).bytesRead;
      } catch (error) {
        if (errnoOf(error) !== "EINTR") throw error;
      }
    }
  }

  /** Moves the wanted processes' records to the front, and returns them. */
  private select(records: Buffer): Buffer {
    if (!this.onlyPids) return records;
    const { recordSize } = this.info;
    let kept = 0;
    for (let at = 0; at < records.length; at += recordSize) {
      if (!this.onlyPids.has(records.readUInt32LE(at + sampleLp64.offsets.s_pid))) continue;
      kept += records.copy(records, kept, at, at + recordSize);
    }
    this.filtered += BigInt((records.length - kept) / recordSize);
    return records.subarray(0, kept);
  }
}

function checkSupported({ stacks, bufferSize, target }: ProfileRequest): void {
  if (stacks) {
    throw new HitctlError("UNSUPPORTED", "NetBSD's tprof driver takes no call stacks", {
      hint: "leave out -g, which needs the perf back end on Linux",
    });
  }
  if (bufferSize !== undefined) {
    throw new HitctlError("UNSUPPORTED", "the buffers of NetBSD's tprof driver have a fixed size", {
      hint: "leave out --buffer-size, which needs the perf back end on Linux",
    });
  }
  if (target.kind === "scope" && membersGiven(target.scope).join() !== "pid") {
    throw new HitctlError("UNSUPPORTED", "NetBSD's tprof driver tells only the pid of a sample", {
      hint: "give --pid",
    });
  }
}

export const driver: SampleDriver = {
  info: () => closingAfter(new Device(), ({ info }) => info),
  open: (request) => new DeviceSource(request),
};
