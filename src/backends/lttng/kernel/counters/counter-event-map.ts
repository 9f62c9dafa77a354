import { extensible } from "../../../../abi/lttng/counter-structs.ts";
import { CounterAction, KeyTokenType, KeyType, TrackerType } from "../../../../abi/lttng/enums.ts";
import { extensibleRequests, requests } from "../../../../abi/lttng/requests.ts";
import { trackerArgs } from "../../../../abi/lttng/structs.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { HitctlError } from "../../../../common/errors.ts";
import type { CounterMap } from "./counter-map.ts";
import { type Handle, openSessionCounter, readCounterIndexes } from "../../../../sys/kernel/lttng.ts";
import { KernelCounter, type PerCpu } from "../tracer/kernel-counter.ts";
import { unsupported } from "../tracer/refusal.ts";
import type { Tracked } from "../events/scope.ts";
import { openTarget, switchTo, type EventDescription, type Programs, type Target } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";

/** A tracker's ids are signed: it refuses negative ones, except -1, which means all. */
const MAX_TRACKED_ID = 2 ** 31 - 1;

export function track(session: Handle, { pids = [], uid }: Tracked): void {
  if (uid !== undefined && uid > MAX_TRACKED_ID) throw unsupported(`LTTng tracks user ids up to ${MAX_TRACKED_ID}`);
  const send = (type: number, id: number): void =>
    session.send(requests.SESSION_TRACK_ID, trackerArgs.encode({ type, id }));
  for (const pid of pids) send(TrackerType.TRACKER_PID, pid);
  if (uid !== undefined) send(TrackerType.TRACKER_UID, uid);
}

/** A counter event whose key is its token, as text. */
function keyedEvent({ name, instrumentation, u }: EventDescription, token: number): Buffer {
  const { counter_event, counter_key_dimension_tokens: dimension, key_token_string: text } = extensible;
  const bytes = Buffer.from(`${token}\0`);
  return Buffer.concat([
    counter_event.encode({
      len: counter_event.size,
      action: CounterAction.COUNTER_ACTION_INCREMENT,
      event: { name, instrumentation, token, u },
      number_key_dimensions: 1,
    }),
    dimension.encode({ parent: { len: dimension.size, key_type: KeyType.KEY_TYPE_TOKENS }, nr_key_tokens: 1 }),
    text.encode({ parent: { len: text.size, type: KeyTokenType.KEY_TOKEN_STRING }, string_len: bytes.length }),
    bytes,
  ]);
}

/** A session with one native hit counter. A slot's number is its key there, and descriptors say which index it got. */
export class CounterEventMap implements CounterMap {
  private readonly session: Handle;
  private readonly counter: KernelCounter;
  private indexes = new Map<string, number>();
  private enabled = false;

  constructor(
    tracer: Tracer,
    private readonly slots: number,
    tracked: Tracked,
    private readonly cleanup: Cleanup,
  ) {
    // A full counter drops new events in silence, even those of a key that it has.
    const size = slots + 1;
    this.session = this.cleanup.own(tracer.control.open(requests.SESSION));
    this.counter = new KernelCounter(cleanup.own(openSessionCounter(this.session, tracer.dialect, size)), size);
    track(this.session, tracked);
  }

  connect(slot: number, target: Target, programs: Programs): Handle {
    const create = (description: EventDescription): Handle =>
      this.counter.handle.open(extensibleRequests.COUNTER_EVENT, keyedEvent(description, slot));
    const connection = this.cleanup.own(openTarget(target, programs, create));
    switchTo(connection, true);
    return connection;
  }

  disconnect(connection: Handle): void {
    switchTo(connection, false);
    connection.close();
  }

  prepare(): void {
    this.session.send(requests.SESSION_START);
    this.indexes = readCounterIndexes(this.counter.handle);
    if (this.indexes.size < this.slots) {
      const message = `the tracer accepted ${this.slots} events, but made only ${this.indexes.size}`;
      throw new HitctlError("KERNEL_REFUSED", message, { hint: "dmesg may say why" });
    }
  }

  setEnabled(enabled: boolean): void {
    if (enabled !== this.enabled) switchTo(this.counter.handle, enabled);
    this.enabled = enabled;
  }

  read(slot: number): PerCpu {
    const index = this.indexes.get(`${slot}`);
    if (index === undefined) throw new RangeError(`the map has no slot ${slot}`);
    return this.counter.perCpu(index);
  }
}
