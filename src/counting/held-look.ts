/** A look at a target through a back end whose named objects live in a process: here in this one, with no record. */
import { HitctlError } from "../common/errors.ts";
import { columnOf } from "../query/columns.ts";
import type { EventInfo } from "../query/event.ts";
import { captureName, ownFields } from "../query/own-fields.ts";
import type { Query } from "../query/query.ts";
import type { StoppedWorkload, Workload } from "../workload/workload.ts";
import type { Backend, BackendContext, CountRequest } from "./backend.ts";
import type { Counter, Shape } from "./counter.ts";
import { runSettings } from "./live-counter.ts";
import type { HitStream, Observation, TraceRequest } from "./look.ts";
import type { Notifier } from "./notifier.ts";

type Held = Required<Pick<Backend, "counters" | "shutDown">>;

const unnamedCounter = (name: string, shape: Shape): Counter => ({ ...runSettings(shape), id: name, name, rules: [] });

async function undoing<T>(undo: () => Promise<void>, setUp: () => Promise<T>): Promise<T> {
  try {
    return await setUp();
  } catch (error) {
    await undo();
    throw error;
  }
}

export async function observeHeld(
  { counters, shutDown }: Held,
  { shape, query }: CountRequest,
  context: BackendContext,
): Promise<Observation> {
  const counter = unnamedCounter("stat", shape);
  const { notices } = await undoing(shutDown, () => counters.create(counter, [query]));
  notices.forEach(context.notice);
  return {
    read: (request) => counters.read(counter, request),
    stop: () => counters.setEnabled({ ...counter, enabled: false }),
    close: shutDown,
  };
}

/**
 * What to capture, best first. These tracers give a hit no time, and capture the same from every event, so its own
 * fields are those that all the events have. Some kinds of probe offer no field, and some no context either.
 */
function capturesToTry(query: Query, events: readonly EventInfo[]): Query["columns"][] {
  if (!query.ownFields) return [query.columns];
  const contexts = query.columns.filter(({ name }) => name !== "time");
  const [first = [], ...others] = events.map((event) => ownFields(event).map(captureName));
  const common = first.filter((name) => others.every((names) => names.includes(name))).map((name) => columnOf(name));
  return [[...contexts, ...common], contexts, contexts.filter(({ name }) => name === "event")];
}

async function eventsOf({ list }: Pick<Backend, "list">, { probes, directory, program }: Query): Promise<EventInfo[]> {
  const listed = probes.map((probe) => list(probe, { directory, program, binary: program }));
  // A probe that cannot be listed is left to the notifier, which says better what is wrong.
  return (await Promise.allSettled(listed)).flatMap((one) => (one.status === "fulfilled" ? one.value : []));
}

export function traceHeld(
  backend: Held & Required<Pick<Backend, "notifiers" | "list">>,
  { query, bufferSize }: TraceRequest,
  workload: Workload | undefined,
  context: BackendContext,
  /** The process whose tree is the command's. */
  rootOf = (command: StoppedWorkload): number => command.pid,
): Promise<HitStream> {
  const { counters, notifiers, shutDown } = backend;
  const errors = unnamedCounter("lost", { kind: "indexed", dimensions: [{ size: 1 }] });
  let unstarted: StoppedWorkload | undefined;
  const close = (): Promise<void> => (unstarted?.abandon(), shutDown());

  async function add([columns = [], ...fallbacks]: Query["columns"][], scope: Query["scope"]): Promise<Notifier> {
    const captures = columns.map(({ name }) => name);
    const identity = { id: "trace", name: "trace", token: query.token, probes: [], directory: query.directory, scope };
    const notifier = { ...identity, enabled: true, captures, bufferSize, errorCounter: errors.name, errorIndex: 0 };
    try {
      (await notifiers.add(notifier, errors, { ...query, scope, columns })).notices.forEach(context.notice);
      return notifier;
    } catch (error) {
      if (fallbacks.length === 0 || !(error instanceof HitctlError) || error.code !== "UNSUPPORTED") throw error;
      const added = await add(fallbacks, scope);
      context.notice(`${error.message}, so less is captured; --capture names what is wanted`);
      return added;
    }
  }

  return undoing(close, async () => {
    const choices = capturesToTry(query, query.ownFields ? await eventsOf(backend, query) : []);
    await counters.create(errors, []);
    const command = (unstarted = await workload?.startStopped());
    const notifier = await add(choices, command ? { tree: [rootOf(command)] } : query.scope);
    await notifiers.beginWatch(notifier, process.pid);
    const names = notifier.captures;
    return {
      captures: names,
      varies: false,
      run: command && (() => ((unstarted = undefined), command.resume(), command.wait())),
      async peek(limit, waitMs) {
        const { records, lost } = await notifiers.peek(notifier, limit, waitMs);
        return { records: records.map((values) => ({ names, values })), lost };
      },
      acknowledge: (count) => notifiers.acknowledge(notifier, count),
      status: () => notifiers.status(notifier),
      stop: () => notifiers.setEnabled({ ...notifier, enabled: false }),
      close,
    };
  });
}
