import { requests } from "../../../../abi/lttng/requests.ts";
import { announce } from "../../../../common/announce.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { errnoOf, HitctlError } from "../../../../common/errors.ts";
import { explainFailure } from "../../../../common/failure.ts";
import { sizeText } from "../../../../common/quantities.ts";
import type { RecordRequest, RecordScope, RecordSummary, Recorder, Recording } from "../../../../counting/recording.ts";
import { plural } from "../../../../common/text.ts";
import { track } from "../counters/counter-event-map.ts";
import { Events, type Resolved } from "../events/events.ts";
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
    recordEvent(
      tracer,
      channel,
      target,
      { filter },
      takesBytecode(target) ? undefined : uniqueName(events[0].info.name),
    );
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

/** A session with one channel. Making one brings out every refusal of the tracer, and writes nothing. */
export class SessionRecorder implements Recorder {
  private readonly tracer: Tracer;
  private readonly resolved: Resolved;
  private readonly session: Handle;
  private readonly metadata: Handle;
  private readonly channel: Handle;

  constructor(
    private readonly request: RecordRequest,
    private readonly query: Query,
    private readonly cleanup: Cleanup,
  ) {
    checkOutputDirectory(request.output);
    const tracer = (this.tracer = cleanup.own(openTracer([modules.channels, modules.metadata])));
    const { events, notices } = (this.resolved = new Events(tracer, true).resolve(query));
    const selection = selectHits(tracer, events, query.filter);
    this.session = cleanup.own(tracer.control.open(requests.SESSION));
    this.metadata = cleanup.own(this.session.open(requests.METADATA, metadataChannel()));
    this.channel = cleanup.own(openChannel(this.session, request));
    addContexts(tracer, this.channel, request.contexts);
    addEvents(tracer, this.channel, selection);
    notices.forEach(announce);
  }

  start(scope: RecordScope): Recording {
    const { tracer, session, cleanup, request } = this;
    if (scope.pid !== undefined) ensureInitialPidNamespace();
    track(session, scope);
    const omissions = watchOmissions(tracer, this.resolved, this.query, scope, cleanup);
    const directory = cleanup.own(new TraceDirectory(request.output));
    try {
      const copier = new Copier(this.metadata, this.channel, directory, cleanup);
      session.send(requests.SESSION_START);
      copier.copyMetadata();
      return this.keepCopying(copier, directory, omissions);
    } catch (error) {
      directory.discard();
      throw error;
    }
  }

  private keepCopying(copier: Copier, directory: TraceDirectory, omissions: () => Caveat[]): Recording {
    let timer: NodeJS.Timeout | undefined;
    let failure: HitctlError | undefined;
    this.cleanup.defer(() => clearTimeout(timer));

    const cutShort = (error: unknown): HitctlError => {
      const { code, message, hint } = explainFailure(error, "copy the trace");
      const kept = `${this.request.output} holds the ${sizeText(directory.size)} recorded until then`;
      return new HitctlError(code, `${message}; ${kept}`, { hint, cause: error });
    };

    const failed = new Promise<void>((resolve) => {
      const copy = (): void => {
        try {
          timer = setTimeout(copy, copier.copyFor(IDLE_POLL_MS) ? 0 : IDLE_POLL_MS);
        } catch (error) {
          failure = cutShort(error);
          this.stopSession();
          resolve();
        }
      };
      timer = setTimeout(copy, 0);
    });

    const stop = (): RecordSummary => {
      if (failure) throw failure;
      clearTimeout(timer);
      this.stopSession();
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

  private stopSession(): void {
    this.session.send(requests.SESSION_STOP);
    this.tracer.quiesce();
  }
}
