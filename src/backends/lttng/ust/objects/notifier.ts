import { ProtocolError } from "../../../../abi/ust/messages.ts";
import type { Protocol } from "../../../../abi/ust/structs.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { NotifierStatus } from "../../../../counting/notifier.ts";
import type { RecordQueue } from "../../../../counting/record-queue.ts";
import type { Expression } from "../../../../query/expression/syntax.ts";
import type { Query } from "../../../../query/query.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import type { CapturePlan } from "../../bytecode/captures.ts";
import { capturedTerm, captureReadings, planReadings } from "../tracepoints/captures.ts";
import { assumedEvent } from "../tracepoints/expressions.ts";
import type { KnownTracepoint } from "../tracepoints/tracepoint.ts";
import type { Delivery, RecordFormat } from "./active-rule.ts";
import { NotificationPipe } from "./notification-pipe.ts";
import type { HitHandler } from "./slots.ts";
import { UstObject } from "./ust-object.ts";

export class UstNotifier extends UstObject {
  readonly delivery: Delivery;
  /** Set while the notifier is disabled, when only forked children, which cannot be told, still send records. */
  private isMuted = false;
  private readonly captures: Expression[];
  /** By user and protocol. */
  private readonly pipes = new Map<string, NotificationPipe>();
  private readonly formats = new Map<string, RecordFormat>();
  /** By the token of the format. */
  private readonly plans = new Map<bigint, CapturePlan>();
  private damage: Caveat[] = [];

  constructor(
    query: Query,
    private readonly queue: RecordQueue,
    notice: (message: string) => void,
  ) {
    const lose: HitHandler = (hits, cpu) => queue.lose(cpu, hits);
    super(notice, lose);
    this.captures = query.columns.map(({ expression }) => expression);
    // Throws for a mistake that no tracepoint's fields could put right.
    for (const capture of this.captures) capturedTerm(capture, assumedEvent([capture]), true);
    this.delivery = { destination: () => ({ id: "lost", onHits: lose }), records: this };
  }

  /** Empties every pipe into the queue. */
  drain(): void {
    for (const pipe of this.pipes.values()) this.drainPipe(pipe);
  }

  /** Reads ahead while any pipeful would fit, or nothing is queued. Otherwise applications count their own losses. */
  listen(): void {
    const { bytes, capacity } = this.queue;
    for (const pipe of this.pipes.values()) {
      pipe.whenReadable(bytes === 0 || bytes + pipe.capacity <= capacity ? () => this.drainPipe(pipe) : undefined);
    }
  }

  /** Takes the records sent so far, and then ignores or accepts those that follow. */
  setMuted(isMuted: boolean): void {
    this.drain();
    this.isMuted = isMuted;
  }

  status(): Pick<NotifierStatus, "unreadable" | "caveats"> {
    const unreadable = this.unevaluated > 0n ? this.unevaluated : 0n;
    return { unreadable, caveats: [...this.coverageCaveats(unreadable), ...this.damage] };
  }

  override close(): void {
    for (const pipe of this.pipes.values()) pipe.close();
    this.pipes.clear();
    super.close();
  }

  check(tracepoint: KnownTracepoint, sharesIds: boolean): void {
    for (const capture of this.captures) captureReadings(capture, tracepoint, sharesIds);
  }

  pipe(uid: number, protocol: Protocol): Descriptor {
    const id = `${uid} ${protocol}`;
    const pipe = this.pipes.get(id) ?? new NotificationPipe(protocol, this.queue.capacity);
    this.pipes.set(id, pipe);
    this.listen();
    return pipe.descriptor;
  }

  format(tracepoint: KnownTracepoint, sharesIds: boolean): RecordFormat {
    const id = JSON.stringify([tracepoint, sharesIds]);
    const known = this.formats.get(id);
    if (known) return known;
    const readings = this.captures.map(
      (one) => this.unlessMismatch(() => captureReadings(one, tracepoint, sharesIds)) ?? [],
    );
    const plan = planReadings(readings, sharesIds);
    const format = { token: this.formats.size + 1, captures: plan.programs };
    this.formats.set(id, format);
    this.plans.set(BigInt(format.token), plan);
    return format;
  }

  private drainPipe(pipe: NotificationPipe): void {
    try {
      pipe.drain(({ token, captures }, size) => {
        const plan = this.plans.get(token);
        if (!plan) throw new ProtocolError(`it wrote a record with the unknown token ${token}`);
        if (!this.isMuted) this.queue.offer(size, () => plan.decode(captures));
      });
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.damage = [{ code: "records_lost", message: `a program damaged the stream of records: ${error.message}` }];
    }
    this.listen();
  }
}
