import { writeSync } from "node:fs";
import type { Bytecode } from "../../../../abi/lttng/bytecode.ts";
import { MAX_EXCLUSIONS, type Request } from "../../../../abi/ust/requests.ts";
import { Command } from "../../../../abi/ust/structs.ts";
import { unlessErrno } from "../../../../common/errors.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import type { AppConnection, KeyHandler } from "../protocol/app-connection.ts";
import { SCRATCH_SLOT, SLOT_COUNT, type UserSlots } from "../objects/slots.ts";
import { createLoopPipe } from "../../../../sys/ipc/shared-objects.ts";
import type { RecordFormat } from "../objects/active-rule.ts";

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
  private started = false;

  private constructor(
    private readonly connection: AppConnection,
    readonly kind: "counter-events" | "notifiers",
    private readonly parent: number,
    private readonly counter: number,
  ) {}

  static async forCounterEvents(connection: AppConnection, slots: UserSlots): Promise<EnablerGroup> {
    const session = await connection.call(connection.requests.plain(Command.SESSION));
    const group = new EnablerGroup(connection, "counter-events", session, await addCounter(connection, session, slots));
    connection.keyHandlers.set(BigInt(group.token), (name, senderPid) => group.slotOf(name, senderPid));
    return group;
  }

  /** Without a pipe for `records`, the notifiers only count. */
  static async forNotifiers(connection: AppConnection, slots: UserSlots, records?: Descriptor): Promise<EnablerGroup> {
    const pipe = records ?? createFullPipe();
    try {
      const handle = await connection.call(connection.requests.notifierGroup(pipe));
      return new EnablerGroup(connection, "notifiers", handle, await addCounter(connection, handle, slots));
    } finally {
      if (!records) pipe.close();
    }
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
    for (const handle of handles) this.enablers.push(handle);
    const steps = handles.flatMap((handle, i) => this.stepsToEnable(handle, enablers[i]));
    if (this.kind === "counter-events" && !this.started) steps.push(requests.plain(Command.ENABLE, this.parent));
    this.started = true;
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

async function addCounter(connection: AppConnection, parent: number, { files }: UserSlots): Promise<number> {
  const { requests } = connection;
  const counter = await connection.call(requests.counter(parent, SLOT_COUNT));
  await Promise.all(files.map((file, cpu) => connection.call(requests.counterCpu(counter, SLOT_COUNT, cpu, file))));
  return counter;
}
