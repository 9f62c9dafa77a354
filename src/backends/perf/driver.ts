import { encodeValue, u64 } from "../../abi/layout.ts";
import { codeOf } from "../../abi/perf-event-names.ts";
import { AttrFlag, perfRequests, ReadFormat, SampleField, USER_MODE } from "../../abi/perf-event.ts";
import type { Caveat } from "../../counting/caveats.ts";
import { Cleanup, closingOnFailure } from "../../common/cleanup.ts";
import { MAX_COUNTERS, type ProfileEvent, type ProfileRequest, type SamplerInfo } from "../../counting/sampler.ts";
import { plural } from "../../common/text.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { ExecLog, trackerAttributes } from "../../sys/perf/exec-log.ts";
import { monotonicClock } from "../../sys/perf/ring.ts";
import { ioctl } from "../../sys/portable.ts";
import { checkCounterCount } from "../sampling/source.ts";
import type { ProcessChange, SampleDriver, SampleReceiver, SampleSource } from "../sampling/source.ts";
import { Attachment, TIMES, type Attributes, type EventReading } from "./attach.ts";
import { Backlog, type Round } from "./backlog.ts";
import { Decoder, recordsIn } from "./decoder.ts";
import { reportsBuildIds, reportsLoss } from "./events.ts";
import { hardwareCaveats } from "./hardware.ts";
import { membersGiven } from "../../query/scope.ts";
import { SamplePicker } from "./picker.ts";
import { samplingPlacement, type PerfScope } from "./scope.ts";
import { describeMachine, planEvents, samplesPerSecond, type PlannedEvent } from "./plan.ts";
import { changesIn, describeRunning } from "./processes.ts";
import { openRings, type Rings } from "./ring.ts";
import { isInherited, setuidCaveats, SetuidWatch } from "./setuid.ts";
import { shortfallCaveats } from "./shortfall.ts";
import { copySize, stackAttributes } from "./stacks.ts";

/** NetBSD's driver hands its buffers over about as often. */
const DRAIN_INTERVAL_MS = 125;
/** While stacks are being unwound, the rings are emptied this often. */
const RELIEF_INTERVAL_MS = 3;

function eventAttributes({ event, user, kernel, period }: PlannedEvent, optionalFields: number): Attributes {
  const { IDENTIFIER, IP, TID, TIME } = SampleField;
  const modes = (user ? 0n : AttrFlag.exclude_user) | (kernel ? 0n : USER_MODE | AttrFlag.exclude_callchain_kernel);
  return {
    ...codeOf(event),
    byCpu: event.byCpu,
    sample_period: period ?? 0n,
    sample_type: IDENTIFIER | IP | TID | TIME | optionalFields,
    clockid: monotonicClock.clockid,
    flags: monotonicClock.flags | modes,
  };
}

function eventId(fd: number): number {
  const id = encodeValue(u64, 0);
  ioctl(fd, perfRequests.ID.number, id);
  return Number(u64.read(id, 0));
}

const lostIn = (readings: EventReading[]): bigint => readings.reduce((total, { lost }) => total + lost, 0n);

const totalOn = (cpu: number, readings: EventReading[]): bigint =>
  readings.filter((reading) => reading.cpu === cpu).reduce((total, { value }) => total + value, 0n);

/**
 * Samples and process changes have separate rings, so that every record lost from a sample ring is a sample. The
 * attachment's events are the counters and then, when sampling, the tracker of changes.
 */
class PerfSampleSource implements SampleSource {
  readonly info: SamplerInfo = describeMachine();
  readonly events: ProfileEvent[];
  private readonly cleanup = new Cleanup();
  private readonly cpus = onlineCpus();
  private readonly exactLoss = reportsLoss();
  private readonly plan: ReturnType<typeof planEvents>;
  private attachment!: Attachment;
  private readonly counterIds = new Map<number, number>();
  private readonly decoder: Decoder;
  private readonly place: PerfScope;
  /** Where the place has more processes than the target. */
  private readonly picker: SamplePicker | undefined;
  /** A profile has a tracker anyway, which feeds the log. Plain counting needs the watch. */
  private readonly execLog = new ExecLog();
  private setuidWatch: SetuidWatch | undefined;
  private rings: Rings = { samples: [], changes: [] };
  private backlog: Backlog | undefined;
  private takenAt = 0;
  private history: ProcessChange[] = [];
  private receiver: SampleReceiver | undefined;

  constructor(private readonly request: ProfileRequest) {
    const { events, stacks, output } = request;
    const { place: target, rest } = samplingPlacement(request.target);
    this.place = target;
    this.picker = membersGiven(rest).length > 0 ? new SamplePicker(rest) : undefined;
    const byCgroup = this.picker?.needsCgroups ?? false;
    const sampling = output.kind !== "none";
    // Events beyond the processor's counters take turns on them.
    checkCounterCount(request, { ...this.info, counters: MAX_COUNTERS });
    this.plan = planEvents(events, this.info, sampling);
    this.events = this.plan.events.map(({ event, ...described }) => described);
    this.decoder = new Decoder(this.counterIds, stacks ? () => this.relieveRings() : undefined, this.picker);

    const read_format = TIMES | (this.exactLoss ? ReadFormat.LOST : 0);
    const rate = samplesPerSecond(this.plan.events);
    if (sampling) closingOnFailure(this, () => this.openRings(rate));
    const { fields, ...copying } = stacks ? stackAttributes(this.rings.samples[0]?.copyBytes ?? 0) : { fields: 0 };
    const optionalFields = fields | (byCgroup ? SampleField.CGROUP : 0);
    const attributes = this.plan.events.map((event): Attributes => ({
      ...eventAttributes(event, optionalFields),
      ...copying,
    }));
    const reports = (sampling && reportsBuildIds() ? AttrFlag.build_id : 0n) | (byCgroup ? AttrFlag.cgroup : 0n);
    if (sampling) attributes.push({ ...trackerAttributes, flags: trackerAttributes.flags | reports });
    const readable = attributes.map((each) => ({ ...each, read_format }));
    closingOnFailure(this, () => {
      this.attachment = this.cleanup.own(new Attachment(target, readable, this.cpus));
      if (sampling) this.connectRings();
      else if (isInherited(target)) this.setuidWatch = this.cleanup.own(new SetuidWatch(target));
    });
  }

  start(mask: number): void {
    if (this.place.kind !== "command") this.setEnabled(mask, true);
  }

  stop(mask: number): void {
    this.attachment.noticeCpuChanges();
    this.setEnabled(mask, false);
  }

  drainInto(receiver: SampleReceiver): void {
    this.receiver = receiver;
    this.decoder.note(this.history.splice(0), receiver);
    const timer = setInterval(() => this.catchUp(), DRAIN_INTERVAL_MS);
    this.cleanup.defer(() => clearInterval(timer));
    for (const ring of [...this.rings.samples, ...this.rings.changes]) ring.watch(() => this.catchUp());
  }

  catchUp(): void {
    const { receiver, backlog } = this;
    if (!receiver || !backlog) return;
    try {
      this.takeRound();
      for (let left = backlog.length; left > 0; left--) backlog.next((round) => this.deliver(round, receiver));
      if (backlog.length > 0) setImmediate(() => this.catchUp());
    } catch (error) {
      receiver.fail(error);
    }
  }

  async finish(): Promise<void> {
    this.catchUp();
    this.execLog.addRound([], false);
  }

  measure(): ReturnType<SampleSource["measure"]> {
    const { decoder, events, picker } = this;
    const readings = this.attachment.events.map((event) => event.read());
    const [tracker = []] = readings.splice(events.length);
    // Samples that the totals call for may still wait in the rings.
    if (this.shortfalls(readings).length > 0) this.catchUp();
    const lost = this.exactLoss ? lostIn(readings.flat()) : decoder.lostInRings;
    const statistics = {
      sample: BigInt(decoder.sample),
      overflow: lost + decoder.lostInHardware,
      buf: BigInt(decoder.buf),
      emptybuf: BigInt(decoder.emptybuf),
      dropbuf: 0n,
      dropbuf_sample: 0n,
    };
    const counts = (picker ? [] : this.cpus).map((cpu) => ({ cpu, values: readings.map((all) => totalOn(cpu, all)) }));
    const isLossKnown = statistics.overflow > 0n || decoder.throttles > 0;
    const lostChanges = this.exactLoss ? lostIn(tracker) : decoder.lostChanges;
    const caveats = [
      ...this.plan.caveats,
      ...this.plan.events.flatMap(({ event, name }, i) => hardwareCaveats(event, name, readings[i] ?? [])),
      ...(isLossKnown ? [] : this.shortfalls(readings)),
      ...this.attachment.caveats(),
      ...(this.setuidWatch?.caveats() ?? setuidCaveats(this.execLog)),
      ...this.lossCaveats(lostChanges),
      ...(picker?.caveats(lostChanges) ?? []),
    ];
    return { statistics, filtered: picker?.filtered ?? 0n, counts, caveats };
  }

  close(): void {
    this.receiver = undefined;
    this.cleanup.close();
  }

  private takeRound(): void {
    this.takenAt = performance.now();
    const records = this.backlog?.take().changes.flatMap((taken) => [...recordsIn(taken.records)]) ?? [];
    for (const change of records.flatMap(changesIn)) if (change.kind === "map") this.receiver?.expect(change);
  }

  private relieveRings(): void {
    if (performance.now() - this.takenAt >= RELIEF_INTERVAL_MS && !this.backlog?.isFull) this.takeRound();
  }

  private deliver({ samples, changes, changesWereFull }: Round, receiver: SampleReceiver): void {
    this.decoder.deliver(samples, changes, receiver);
    const taken = changes.map(({ records }) => records);
    if (isInherited(this.place)) this.execLog.addRound(taken, changesWereFull);
  }

  private openRings(rate: number): void {
    const { stacks, bufferSize, stackSize } = this.request;
    this.rings = openRings(this.cleanup, this.cpus, { stacks, bufferSize, isPaced: rate < Infinity });
    this.backlog = new Backlog(this.rings, stacks);
    for (const ring of stacks ? this.rings.samples : [])
      ring.copyBytes = Math.min(stackSize ?? copySize(ring.size, rate), ring.size / 2);
  }

  private connectRings(): void {
    const target = this.place;
    this.attachment.events.forEach(({ handles }, counter) => {
      const rings = counter < this.events.length ? this.rings.samples : this.rings.changes;
      for (const { cpu, fd } of handles) {
        rings.find((ring) => ring.cpu === cpu)?.receiveFrom(fd);
        this.counterIds.set(eventId(fd), counter);
      }
    });
    // The tracker starts first, so that no mapping falls between it and what /proc shows.
    if (target.kind !== "command") this.attachment.events.at(-1)?.setEnabled(true);
    this.history = describeRunning(target);
  }

  private setEnabled(mask: number, enabled: boolean): void {
    for (const counter of this.events.keys()) {
      if ((mask >>> counter) & 1) this.attachment.events[counter]?.setEnabled(enabled);
    }
  }

  private shortfalls(readings: EventReading[][]): Caveat[] {
    return this.plan.events.flatMap((event, counter) => {
      const totals = (readings[counter] ?? []).map(({ value }) => value);
      return shortfallCaveats(event, totals, this.decoder.taken[counter] ?? 0, this.place.kind === "system");
    });
  }

  private lossCaveats(lostChanges: bigint): Caveat[] {
    const caveats: Caveat[] = [];
    if (this.decoder.throttles > 0) {
      const pauses = `the kernel paused sampling ${plural(this.decoder.throttles, "time")}`;
      caveats.push({ code: "throttled", message: `${pauses} for passing perf_event_max_sample_rate; lower the scale` });
    }
    if (lostChanges > 0n) {
      const message = `${plural(lostChanges, "record")} about processes found no room, so some names may be wrong`;
      caveats.push({ code: "symbols_unknown", message });
    }
    if (!this.exactLoss && this.rings.samples.some(({ wasFull }) => wasFull)) {
      const message = "a ring was full at the last reading, and this kernel has not said how many samples that cost";
      caveats.push({ code: "records_lost", message });
    }
    return caveats;
  }
}

export const driver: SampleDriver = { info: describeMachine, open: (request) => new PerfSampleSource(request) };
