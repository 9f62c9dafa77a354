/** Recording a trace: for a command, or until it is told to stop. */
import { constants } from "node:os";
import { Recorder } from "../../backends/lttng/kernel/record/recorder.ts";
import { checkOutputDirectory } from "../../backends/lttng/kernel/record/trace-directory.ts";
import { findEvent, availableEvents } from "../../backends/perf/events.ts";
import { announce } from "../../common/announce.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import {
  checkBuffers,
  type PerfCounter,
  type RecordContext,
  type RecordRequest,
  type RecordScope,
  type RecordSummary,
} from "../../counting/recording.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import { Descriptor } from "../../sys/descriptor.ts";
import { syscall, watchReadable } from "../../sys/ffi.ts";
import { adviceOn } from "../../objects/advice.ts";
import { parseQuery } from "../../query/query.ts";
import { checkCapable } from "../../objects/choice.ts";
import { checkTrigger } from "../../objects/validation.ts";
import { prepareWorkload } from "../../workload/create.ts";
import { inheritance } from "../../workload/inheritance.ts";

/** A request whose perf counters have only their names. */
export type RecordPlan = Omit<RecordRequest, "contexts"> & { contexts: RecordContext[] };

export interface RecordResult extends RecordSummary {
  end?: WorkloadEnd;
}

export interface RecordedCommand {
  argumentCount: number;
  stdoutToStderr: boolean;
  systemWide: boolean;
}

function withCounter(context: RecordContext): RecordContext<PerfCounter> {
  if (context.kind !== "perf") return context;
  const counter = findEvent(context.name);
  if (counter) return { kind: "perf", ...counter };
  const names = availableEvents().map(({ name }) => name);
  const near = nearNames(context.name, names).map((name) => `perf:${name}`);
  throw new HitctlError("USAGE", `there is no perf counter '${context.name}'`, {
    hint: `${didYouMean(near)}hitctl list 'perf:*' shows what there is`,
  });
}

/** Checks all that needs no tracer. */
function checked(plan: RecordPlan): RecordRequest {
  checkCapable("lttng", { ability: "run", probes: checkTrigger(plan) }, "they can be counted with hitctl run");
  checkBuffers(plan.buffers);
  const contexts = plan.contexts.map(withCounter);
  checkOutputDirectory(plan.output);
  return { ...plan, contexts };
}

/** The advice of the code that is shared with counting names a flag that `record` does not have. */
async function recording(
  request: RecordRequest,
  action: (cleanup: Cleanup) => Promise<RecordResult>,
): Promise<RecordResult> {
  try {
    (await adviceOn("lttng", parseQuery({ ...request, scope: {}, token: "" }, "capture", []))).forEach(announce);
    return await withCleanup(action);
  } catch (error) {
    if (!(error instanceof HitctlError)) throw error;
    const hint = error.hint.replace("use --backend bpf", "use hitctl run or notifier with --backend bpf");
    throw new HitctlError(error.code, error.message, { hint, excerpt: error.excerpt, cause: error });
  }
}

export function recordCommand(plan: RecordPlan, { systemWide, ...options }: RecordedCommand): Promise<RecordResult> {
  const request = checked(plan);
  return recording(request, async (cleanup) => {
    const workload = prepareWorkload({ ...options, waitTree: false });
    const recorder = new Recorder(request, cleanup);
    const command = await workload.startStopped();
    let underWay;
    try {
      underWay = recorder.start(systemWide ? {} : { pid: command.pid });
    } catch (error) {
      command.abandon();
      throw error;
    }
    void underWay.failed.then(() => announce("the trace cannot be written, so recording stopped; the command runs on"));
    command.resume();
    const end = await command.wait();
    return { ...underWay.stop(), end };
  });
}

/** The listeners stay, so that a second Ctrl-C does not cost the end of the trace. */
function endingSignal(): Promise<void> {
  const underNohup = ((inheritance().ignoredSignals >> BigInt(constants.signals.SIGHUP - 1)) & 1n) === 1n;
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGQUIT"]) process.on(signal, () => resolve());
    process.on("SIGHUP", () => underNohup || resolve());
  });
}

function exitOf(pid: number, cleanup: Cleanup): Promise<void> {
  const fd = unlessErrno(["ESRCH", "EINVAL", "ENOENT"], () => syscall("pidfd_open", pid, 0));
  if (fd === undefined) {
    throw new HitctlError("NO_SUCH_PROCESS", `there is no process ${pid}`, {
      hint: "give the id of a running process, not of one of its threads",
    });
  }
  cleanup.own(new Descriptor(fd));
  return new Promise((resolve) => cleanup.own(watchReadable(fd, resolve)));
}

const timeout = (milliseconds: number, cleanup: Cleanup): Promise<void> =>
  new Promise((resolve) => {
    const timer = setTimeout(resolve, milliseconds);
    cleanup.defer(() => clearTimeout(timer));
  });

/** Ends at a signal, after `duration` milliseconds, or with the process in `scope`. */
export function recordUntilStopped(plan: RecordPlan, scope: RecordScope, duration?: number): Promise<RecordResult> {
  const request = checked(plan);
  return recording(request, async (cleanup) => {
    const ends = scope.pid === undefined ? [] : [exitOf(scope.pid, cleanup)];
    const recorder = new Recorder(request, cleanup);
    ends.push(endingSignal());
    const underWay = recorder.start(scope);
    announce(`recording to ${request.output}; Ctrl-C ends it`);
    if (duration !== undefined) ends.push(timeout(duration, cleanup));
    await Promise.race([...ends, underWay.failed]);
    return underWay.stop();
  });
}
