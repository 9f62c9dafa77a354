import { requests } from "../../../../abi/lttng/requests.ts";
import { announce } from "../../../../common/announce.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { errnoOf, HitctlError } from "../../../../common/errors.ts";
import { explainFailure } from "../../../../common/failure.ts";
import { sizeText } from "../../../../common/quantities.ts";
import type { RecordRequest, RecordSummary, Recorder, Recording } from "../../../../counting/recording.ts";
import { plural } from "../../../../common/text.ts";
import { tracerScope } from "../events/scope.ts";
import { track } from "../counters/counter-event-map.ts";
import { Events } from "../events/events.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import { modules } from "../tracer/modules.ts";
import { selectHits, type Selected } from "../events/selection.ts";
import { ensureInitialPidNamespace } from "../events/tracer-event.ts";
import { openTracer, type Tracer } from "../tracer/tracer.ts";
import { addContexts } from "./contexts.ts";
import { Copier } from "./copier.ts";
import { watchOmissions } from "./omissions.ts";
import { TraceDirectory, checkOutputDirectory } from "./trace-directory.ts";
import type { Query } from "../../../../query/query.ts";
import { isUnlisted, wildcardFor, takesBytecode } from "../tracer/target.ts";
import { recordEvent, channelOf, metadataChannel } from "../tracer/channel.ts";

/** The tracer wakes a reader only from a timer of its own, so waiting on the streams would be no quicker. */
const IDLE_POLL_MS = 10;

/** How often the tracer finishes a packet that is not full, which bounds what SIGKILL can cost. */
const FLUSH_MICROSECONDS = 1_000_000;

/** Leaves room for what the tracer and `addEvents` append. */
const MAX_NAME_LENGTH = 224;

/** Probes on code are named after their `-e`. The tracer puts a name into the metadata without escaping it. */
function addEvents(tracer: Tracer, channel: Handle, selection: readonly Selected[]): void {
  const uses = new Map<string, number>();
  function uniqueName(text: string): string {
    const name = text.replace(/[^\w:./+,<>()@~-]/g, "_").slice(-MAX_NAME_LENGTH);
    const count = (uses.get(name) ?? 0) + 1;
    uses.set(name, count);
    return count === 1 ? name : `${name}#${count}`;
  }
  for (const { events, accepted } of selection) {
    if (!accepted) continue;
    const { target, filter } = accepted;
    if (isUnlisted(target)) recordEvent(tracer, channel, ...wildcardFor(target));
    const name = takesBytecode(target) ? undefined : uniqueName(events[0].info.name);
    recordEvent(tracer, channel, target, { filter }, name);
  }
}

function openChannel(session: Handle, { buffers }: RecordRequest): Handle {
  try {
    return session.open(requests.CHANNEL, channelOf(buffers.size, buffers.count, FLUSH_MICROSECONDS));
  } catch (cause) {
    // The tracer answers a failed allocation with EINVAL.
    if (errnoOf(cause) !== "EINVAL") throw cause;
    const message = `the tracer cannot allocate ${sizeText(buffers.size * buffers.count)} of buffers for each CPU`;
    throw new HitctlError("KERNEL_REFUSED", message, { hint: "lower --buffer-size or --buffer-count", cause });
  }
}

function discardedCaveats(discarded: bigint): Caveat[] {
  const message = `${plural(discarded, "event")} found the buffers full; raise --buffer-size or --buffer-count`;
  return discarded > 0n ? [{ code: "records_lost", message }] : [];
}

function keepCopying(copier: Copier, stopSession: () => void, omissions: () => Caveat[], cleanup: Cleanup): Recording {
  const { directory } = copier;
  let timer: NodeJS.Timeout | undefined;
  let failure: HitctlError | undefined;
  cleanup.defer(() => clearTimeout(timer));

  const cutShort = (error: unknown): HitctlError => {
    const { code, message, hint } = explainFailure(error, "copy the trace");
    const kept = `${directory.path} holds the ${sizeText(directory.size)} recorded until then`;
    return new HitctlError(code, `${message}; ${kept}`, { hint, cause: error });
  };

  const failed = new Promise<void>((resolve) => {
    const copy = (): void => {
      try {
        timer = setTimeout(copy, copier.copyFor(IDLE_POLL_MS) ? 0 : IDLE_POLL_MS);
      } catch (error) {
        failure = cutShort(error);
        stopSession();
        resolve();
      }
    };
    timer = setTimeout(copy, 0);
  });

  const stop = (): RecordSummary => {
    if (failure) throw failure;
    clearTimeout(timer);
    stopSession();
    const caveats = omissions();
    try {
      copier.copyRest();
    } catch (error) {
      throw cutShort(error);
    }
    const { streams } = copier;
    const discarded = streams.reduce((sum, stream) => sum + stream.discarded, 0n);
    return { bytes: directory.size, discarded, streams, caveats: [...discardedCaveats(discarded), ...caveats] };
  };
  return { failed, stop };
}

/** Makes a session with one channel, which brings out every refusal of the tracer and writes nothing. */
export function openRecorder(request: RecordRequest, query: Query, cleanup: Cleanup): Recorder {
  checkOutputDirectory(request.output);
  const tracer = cleanup.own(openTracer([modules.channels, modules.metadata]));
  const resolved = new Events(tracer, true).resolve(query);
  const selection = selectHits(tracer, resolved.events, query.filter);
  const session = cleanup.own(tracer.control.open(requests.SESSION));
  const metadata = cleanup.own(session.open(requests.METADATA, metadataChannel()));
  const channel = cleanup.own(openChannel(session, request));
  addContexts(tracer, channel, request.contexts);
  addEvents(tracer, channel, selection);
  resolved.notices.forEach(announce);

  function stopSession(): void {
    session.send(requests.SESSION_STOP);
    tracer.quiesce();
  }

  function start(given: Query["scope"]): Recording {
    const scope = tracerScope(given);
    if (scope.pids !== undefined) ensureInitialPidNamespace();
    track(session, scope);
    const omissions = watchOmissions(tracer, resolved, query, scope, cleanup);
    const directory = cleanup.own(new TraceDirectory(request.output));
    try {
      const copier = new Copier(metadata, channel, directory, cleanup);
      session.send(requests.SESSION_START);
      copier.copyMetadata();
      return keepCopying(copier, stopSession, omissions, cleanup);
    } catch (error) {
      directory.discard();
      throw error;
    }
  }
  return { start };
}
