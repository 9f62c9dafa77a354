/** Streaming the hits of running processes or of a command, once. */
import { registry } from "../../backends/registry.ts";
import { announceOnce } from "../../common/announce.ts";
import { withCleanup } from "../../common/cleanup.ts";
import { MAX_CAPTURES } from "../../common/limits.ts";
import type { BackendChoice, BackendName } from "../../counting/backend.ts";
import { withDescendants, type Caveat } from "../../counting/caveats.ts";
import type { EventRule } from "../../counting/counter.ts";
import type { HitStream, TracedHit, TraceRequest } from "../../counting/look.ts";
import { withCaveats, type Batch, type NotifierStatus } from "../../counting/notifier.ts";
import { adviceOn } from "../../objects/advice.ts";
import { localBackend } from "../../objects/backends.ts";
import { candidatesFor, required, requirementsFor, tryBackends, type Requirements } from "../../objects/choice.ts";
import { checkExpressionList, checkLines, checkProbeCount } from "../../objects/validation.ts";
import { columnOf } from "../../query/columns.ts";
import { isReturnProbe, isTimed } from "../../query/pairing.ts";
import { parseQuery, type Query } from "../../query/query.ts";
import type { Target } from "../../query/scope.ts";
import type { Value } from "../../query/value.ts";
import { announceLook, untilOver } from "../../targets/ending.ts";
import { healthCaveats, targetNotices } from "../../targets/health.ts";
import type { Workload, WorkloadEnd } from "../../workload/workload.ts";
import type { Feed, StreamSource } from "../watch/feed.ts";
import { Watch, type WatchOutcome } from "../watch/watch.ts";
import type { TraceFormat } from "./report.ts";

/** More than ptrace makes between two turns of the event loop, so that its queue does not grow. */
const BATCH_RECORDS = 2048;
/** After a signal, what is still queued has this long to be written. */
const LAST_RECORDS_MS = 200;

export interface TraceSpec extends EventRule, Pick<TraceRequest, "bufferSize"> {
  /** Undefined for the usual ones and each event's own fields. */
  captures: string[] | undefined;
  lines?: boolean;
  /** The command's first word, if there is a command. */
  program: string | undefined;
  programArguments: readonly string[];
}

const requirementsOf = ({ query }: TraceRequest): Requirements =>
  requirementsFor(query.program === undefined ? "trace" : "trace-command", query);

/** Parses the request, and checks all that needs no back end. */
export function checkTrace(spec: TraceSpec, choice: BackendChoice): TraceRequest {
  const { captures, program, programArguments, bufferSize } = spec;
  checkProbeCount(spec);
  checkExpressionList(captures ?? [], "--capture", MAX_CAPTURES);
  checkLines(spec.lines, captures ?? [], "--capture");
  const query = {
    ...parseQuery(spec, "capture", captures ?? ["pid", "comm", "event"]),
    program,
    programArguments,
    ownFields: !captures,
  };
  if (!captures) query.columns.unshift(columnOf("$ctx.time", "time"));
  // Whoever asks about a duration wants to see it, on each event that has one.
  if (!captures && isTimed(query) && (query.since ?? query.probes.every(isReturnProbe))) {
    query.columns.push(columnOf("$ctx.duration", "duration"));
  }
  candidatesFor(choice, requirementsOf({ query }));
  return { query, bufferSize };
}

class TraceFeed implements Feed<TracedHit> {
  readonly notifier: StreamSource;
  readonly isRemoved = false;
  budget = Infinity;
  private isStopped = false;
  private stopping: Promise<void> | undefined;
  private reported = 0n;

  constructor(
    readonly backend: BackendName,
    { probes, since }: Query,
    private readonly stream: HitStream,
    private readonly withOwnCaveats: (caveats: Caveat[]) => Caveat[],
  ) {
    const rule = { probes: probes.map(({ text }) => text), since: since?.probe.text };
    this.notifier = { name: "trace", token: "1", captures: stream.captures, ...rule };
  }

  /** The watch ends once it has taken what is queued. */
  stop(): Promise<void> {
    return (this.stopping ??= this.stream.stop().then(() => void (this.isStopped = true)));
  }

  async peek(limit: number, waitMs: number): Promise<Batch<TracedHit>> {
    const { isStopped } = this;
    const batch = await this.stream.peek(limit, isStopped ? 0 : waitMs);
    if (isStopped && batch.records.length === 0) this.budget = 0;
    return batch;
  }

  valuesOf({ values }: TracedHit): Value[] {
    return values;
  }

  acknowledge(count: number): Promise<void> {
    return this.stream.acknowledge(count);
  }

  /** The queue ends with the trace, so what is still in it then is lost. */
  async status({ isLast = false } = {}): Promise<NotifierStatus> {
    if (isLast) await this.stop();
    const status = await this.stream.status();
    if (!isLast) return status;
    const caveats = this.withOwnCaveats(status.caveats);
    return withCaveats({ ...status, queued: 0n, lost: status.lost + status.queued, caveats }, []);
  }

  takeLosses(lost: bigint): bigint {
    const news = lost - this.reported;
    this.reported = lost;
    return news;
  }

  rememberLosses(): void {}
}

export interface TraceSettings {
  /** What is traced: a command, or a target for at most `duration` milliseconds. */
  subject: { workload: Workload } | { target: Target; duration: number | undefined };
  /** Resolves at a signal. A command gets that signal too, and is traced to its end. */
  interrupted: Promise<unknown>;
  /** Gives the descriptor to write to, once there is something to write. */
  openOutput(): number;
  formatFor(stream: HitStream): TraceFormat;
}

async function open(
  request: TraceRequest,
  choice: BackendChoice,
  workload: Workload | undefined,
): Promise<[BackendName, HitStream]> {
  const { query } = request;
  return tryBackends(choice, requirementsOf(request), async (name, [refusal]) => {
    const probes = workload && registry[name].learnsEventsLate ? [] : query.probes;
    const lines = await adviceOn(name, { ...query, probes, columns: query.ownFields ? [] : query.columns });
    if (registry[name].isLastResort && refusal) {
      lines.unshift(`tracing with ${name}, which slows the command down: ${refusal.error.message}`);
    }
    const stream = await required((await localBackend(name)).trace, name, "trace")(request, workload);
    lines.forEach(announceOnce);
    return [name, stream];
  });
}

/** Only a failure before the stream begins, or of the command's start, is thrown; a later one is in the outcome. */
export async function traceHits(
  request: TraceRequest,
  choice: BackendChoice,
  { subject, interrupted, openOutput, formatFor }: TraceSettings,
): Promise<WatchOutcome & { end: WorkloadEnd | undefined }> {
  const [backend, stream] = await open(request, choice, "workload" in subject ? subject.workload : undefined);
  let end: WorkloadEnd | undefined;
  const feed = new TraceFeed(backend, request.query, stream, (caveats) => {
    if (!("target" in subject)) return end ? withDescendants(caveats, end) : caveats;
    return [...caveats, ...healthCaveats(subject.target, registry[backend].followsCgroups, stream.members)];
  });
  return withCleanup(async (cleanup) => {
    const format = formatFor(stream);
    const watch = new Watch(
      [feed],
      { ...format, summary: (all) => format.summary(all, end) },
      {
        fd: openOutput(),
        batchRecords: BATCH_RECORDS,
      },
    );
    let over: Promise<unknown>;
    if ("target" in subject) {
      targetNotices(subject.target).forEach(announceOnce);
      announceLook("tracing", backend, subject);
      over = Promise.race([untilOver({ ...subject, members: stream.members }, cleanup), interrupted]);
    } else {
      over = Promise.resolve(stream.run?.()).then((ended) => (end = ended));
    }
    const stopped = over.finally(() => feed.stop());
    stopped.catch(() => (watch.isStopping = true));
    void Promise.allSettled([stopped, interrupted]).then(() =>
      setTimeout(() => (watch.isStopping = true), LAST_RECORDS_MS),
    );
    await watch.stream();
    // A command runs on when its trace cannot be written.
    if (stream.run) await feed.stop().then(() => stopped);
    return { ...(await watch.finish()), end };
  }).finally(() => stream.close());
}
