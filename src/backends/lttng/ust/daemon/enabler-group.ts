import { writeSync } from "node:fs";
import type { Bytecode } from "../../../../abi/lttng/bytecode.ts";
import { MAX_EXCLUSIONS, type Request } from "../../../../abi/ust/requests.ts";
import { Command } from "../../../../abi/ust/structs.ts";
import { unlessErrno } from "../../../../common/errors.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { createLoopPipe } from "../../../../sys/ipc/shared-objects.ts";
import type { RecordFormat } from "../objects/active-rule.ts";
import { SCRATCH_SLOT, SLOT_COUNT, type UserSlots } from "../objects/slots.ts";
import type { AppConnection } from "../protocol/app-connection.ts";

/** Switches on the tracepoints that match its pattern, now or when they load. */
export interface Enabler {
  pattern: string;
  exclusions?: readonly string[];
  filter?: Bytecode;
  /** For a notifier: where a hit counts when the pipe is full. */
  slot?: number;
  /** For a notifier whose records are read. */
  records?: RecordFormat;
}

export type EnablerKind = "counter-events" | "notifiers";

/** Gives the slot for a tracepoint that a counter event matched, or undefined to let the next handler decide. */
export type KeyHandler = (name: string, senderPid: number) => number | undefined;

const PIPE_PAGE = 4096;
let lastToken = 0;

/** A pipe that takes no record, so that every hit of a notifier goes to its error counter. */
function createFullPipe(): Descriptor {
  const pipe = createLoopPipe(PIPE_PAGE);
  const page = Buffer.alloc(PIPE_PAGE);
  while (unlessErrno(["EAGAIN"], () => writeSync(pipe.fd, page)));
  return pipe;
}

/**
 * A session with counter events, or a notifier group, in one program. Its enablers share a token, so a hit counts
 * once however many match, and a tracepoint has one event here. It must not have two: when a library is unloaded
 * the tracer forgets only the first, and the program later crashes on the other.
 */
export class EnablerGroup {
  readonly keyHandlers = new Set<KeyHandler>();
  private readonly token = ++lastToken;
  private readonly enablers: number[] = [];

  private constructor(
    private readonly connection: AppConnection,
    private readonly kind: EnablerKind,
    private readonly parent: number,
    private readonly counter: number,
  ) {
    connection.keyHandlers.set(BigInt(this.token), (name, senderPid) => this.slotOf(name, senderPid));
  }

  /** The group counts in `slots`. Notifiers that are given no pipe for `records` do nothing else. */
  static async open(
    connection: AppConnection,
    slots: UserSlots,
    kind: EnablerKind,
    records?: Descriptor,
  ): Promise<EnablerGroup> {
    const { requests } = connection;
    const pipe = kind === "notifiers" ? (records ?? createFullPipe()) : undefined;
    const request = pipe ? requests.notifierGroup(pipe) : requests.plain(Command.SESSION);
    const parent = await connection.call(request).finally(() => pipe !== records && pipe?.close());
    const counter = await connection.call(requests.counter(parent, SLOT_COUNT));
    const group = new EnablerGroup(connection, kind, parent, counter);
    await group.callAll(slots.files.map((file, cpu) => requests.counterCpu(counter, SLOT_COUNT, cpu, file)));
    return group;
  }

  /** Creates and enables `enablers`, and returns their handles. */
  async add(enablers: readonly Enabler[]): Promise<number[]> {
    const { requests } = this.connection;
    const handles = await this.callAll(
      enablers.map(({ pattern, slot = SCRATCH_SLOT, records }) =>
        this.kind === "notifiers"
          ? requests.notifier(this.parent, { pattern, token: records?.token ?? this.token }, slot)
          : requests.counterEvent(this.counter, { pattern, token: this.token }),
      ),
    );
    const isFirst = this.enablers.length === 0;
    for (const handle of handles) this.enablers.push(handle);
    const steps = handles.flatMap((handle, i) => this.stepsToEnable(handle, enablers[i]));
    if (this.kind === "counter-events" && isFirst) steps.push(requests.plain(Command.ENABLE, this.parent));
    await this.callAll(steps);
    return handles;
  }

  async disable(handles: readonly number[]): Promise<void> {
    await this.callAll(handles.map((handle) => this.connection.requests.plain(Command.DISABLE, handle)));
  }

  async release(): Promise<void> {
    const handles = [...this.enablers, this.counter, this.parent];
    await this.callAll(handles.map((handle) => this.connection.requests.plain(Command.RELEASE, handle)));
    this.connection.keyHandlers.delete(BigInt(this.token));
  }

  private stepsToEnable(handle: number, enabler: Enabler | undefined): Request<Descriptor>[] {
    const { requests } = this.connection;
    const { exclusions = [], filter, records } = enabler ?? {};
    const steps = (records?.captures ?? []).map((program, i) => requests.bytecode(handle, "CAPTURE", program, i));
    for (let at = 0; at < exclusions.length; at += MAX_EXCLUSIONS) {
      steps.push(requests.exclusion(handle, exclusions.slice(at, at + MAX_EXCLUSIONS)));
    }
    if (filter) steps.push(requests.bytecode(handle, "FILTER", filter));
    return [...steps, requests.plain(Command.ENABLE, handle)];
  }

  /** A tracepoint that is refused a slot would ask again at every change, so an unwanted one gets the scratch slot. */
  private slotOf(name: string, senderPid: number): number {
    for (const handler of this.keyHandlers) {
      const slot = handler(name, senderPid);
      if (slot !== undefined) return slot;
    }
    return SCRATCH_SLOT;
  }

  private callAll(requests: readonly Request<Descriptor>[]): Promise<number[]> {
    return Promise.all(requests.map((request) => this.connection.call(request)));
  }
}
