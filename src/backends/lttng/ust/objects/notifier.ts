import { ProtocolError, type Notification } from "../../../../abi/ust/messages.ts";
import type { Protocol } from "../../../../abi/ust/structs.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import { GLOBAL_CPU } from "../../../../counting/counter.ts";
import type { CapturePlan } from "../../bytecode/captures.ts";
import type { Batch, Notifier, NotifierStatus } from "../../../../counting/notifier.ts";
import type { Value } from "../../../../query/value.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { Captures } from "../tracepoints/captures.ts";
import type { UstCounter } from "./counter.ts";
import type { KnownTracepoint } from "../tracepoints/expressions.ts";
import type { Enabler } from "../daemon/enabler-group.ts";
import { RecordPipe } from "./notification-pipe.ts";
import { UstObject, type Route } from "./ust-object.ts";

const DEFAULT_BUFFER_BYTES = 1 << 20;

interface Queued {
  values: Value[];
  size: number;
}

export class UstNotifier extends UstObject {
  private readonly captures: Captures;
  readonly route: Route;
  /** Set while it is disabled, when only forked children, which cannot be told, still send records. */
  private isMuted = false;
  private readonly capacity: number;
  private readonly pipes = new Map<string, RecordPipe>();
  /** A record's token says how to read its captures. */
  private readonly formats = new Map<string, NonNullable<Enabler["records"]>>();
  private readonly plans = new Map<bigint, CapturePlan>();
  private queue: Queued[] = [];
  private head = 0;
  private queuedBytes = 0;
  private delivered = 0n;
  private lost = 0n;
  private garbled: Caveat | undefined;
  private wake: (() => void) | undefined;
  private readonly feed = (): void => this.settle();

  constructor(
    private readonly notifier: Notifier,
    private readonly errors: UstCounter,
    notice: (message: string) => void,
  ) {
    super(`notifier ${notifier.name}`, notice);
    this.captures = new Captures(notifier.captures);
    this.capacity = notifier.bufferSize ?? DEFAULT_BUFFER_BYTES;
    this.route = {
      destination: () => ({ id: "lost", onHits: (hits, cpu) => this.lose(hits, cpu) }),
      records: {
        pipe: (uid, protocol) => this.pipe(uid, protocol),
        format: (tracepoint, sharesIds) => this.format(tracepoint, sharesIds),
      },
    };
  }

  open(): void {
    this.errors.feeders.add(this.feed);
  }

  /** Takes in all that the programs have sent or lost. */
  settle(): void {
    for (const pipe of this.pipes.values()) this.drain(pipe);
    this.memory.harvest();
  }

  status(): NotifierStatus {
    this.settle();
    const { delivered, lost, unreadable } = this;
    const caveats = [...this.caveats(), ...(this.garbled ? [this.garbled] : [])];
    return { delivered, queued: BigInt(this.queue.length - this.head), lost, unreadable, caveats };
  }

  async peek(limit: number, waitMs: number): Promise<Batch> {
    if (this.head === this.queue.length) this.settle();
    if (this.head === this.queue.length && waitMs > 0) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, waitMs);
        this.wake = () => resolve(clearTimeout(timer));
      });
    }
    this.memory.harvest();
    return { records: this.queue.slice(this.head, this.head + limit).map(({ values }) => values), lost: this.lost };
  }

  acknowledge(count: number): void {
    const taken = this.queue.slice(this.head, this.head + count);
    for (const { size } of taken) this.queuedBytes -= size;
    this.delivered += BigInt(taken.length);
    this.head += taken.length;
    if (this.head * 2 >= this.queue.length) [this.queue, this.head] = [this.queue.slice(this.head), 0];
    this.listen();
  }

  override check(tracepoint: KnownTracepoint, sharesIds: boolean): void {
    this.captures.plan(tracepoint, sharesIds, (error) => {
      throw error;
    });
  }

  override resume(): void {
    this.settle();
    this.isMuted = false;
  }

  override retireUnused(): void {
    this.settle();
    this.isMuted = true;
    super.retireUnused();
  }

  override stop(): void {
    this.errors.feeders.delete(this.feed);
    for (const pipe of this.pipes.values()) pipe.whenReadable(undefined);
    this.wake?.();
  }

  override close(): void {
    this.stop();
    for (const pipe of this.pipes.values()) pipe.close();
    this.pipes.clear();
    super.close();
  }

  private lose(hits: bigint, cpu: number): void {
    const place = { index: [this.notifier.errorIndex] };
    this.lost += hits;
    if (cpu === GLOBAL_CPU) this.errors.cells.addToGlobal(place, hits);
    else this.errors.cells.count(place, hits, cpu);
  }

  private pipe(uid: number, protocol: Protocol): Descriptor {
    const id = `${uid} ${protocol}`;
    const pipe = this.pipes.get(id) ?? new RecordPipe(protocol, this.capacity);
    this.pipes.set(id, pipe);
    this.listen();
    return pipe.descriptor;
  }

  private format(tracepoint: KnownTracepoint, sharesIds: boolean): NonNullable<Enabler["records"]> {
    const id = JSON.stringify([tracepoint, sharesIds]);
    const known = this.formats.get(id);
    if (known) return known;
    const plan = this.captures.plan(tracepoint, sharesIds, (error) => this.typeMismatch(error));
    const format = { token: this.formats.size + 1, captures: plan.programs };
    this.formats.set(id, format);
    this.plans.set(BigInt(format.token), plan);
    return format;
  }

  /** Reads ahead while any pipeful would fit, or nothing is queued. Otherwise the programs count their own losses. */
  private listen(): void {
    for (const pipe of this.pipes.values()) {
      const hasRoom = this.queuedBytes === 0 || this.queuedBytes + pipe.capacity <= this.capacity;
      pipe.whenReadable(hasRoom ? () => this.drain(pipe) : undefined);
    }
  }

  private drain(pipe: RecordPipe): void {
    let refused = 0;
    try {
      pipe.drain((record, size) => {
        if (this.isMuted) return;
        if (this.queuedBytes > 0 && this.queuedBytes + size > this.capacity) refused++;
        else this.accept(record, size);
      });
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.garbled = { code: "records_lost", message: `a program damaged the stream of records: ${error.message}` };
    }
    if (refused > 0) this.lose(BigInt(refused), GLOBAL_CPU);
    this.listen();
    if (this.head < this.queue.length) this.wake?.();
  }

  private accept({ token, captures }: Notification, size: number): void {
    const plan = this.plans.get(token);
    if (!plan) throw new ProtocolError(`it wrote a record with the unknown token ${token}`);
    this.queue.push({ values: decodeOrNull(plan, captures), size });
    this.queuedBytes += size;
  }
}

/** Captures that did not fit in a record are cut off in the middle of a value. */
function decodeOrNull(plan: CapturePlan, captures: Buffer): Value[] {
  try {
    return plan.decode(captures);
  } catch {
    return plan.decode(captures.subarray(0, 0));
  }
}
