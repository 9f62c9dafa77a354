/** Recording a trace: for a command, or until it is told to stop. */
import { announce } from "../../common/announce.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import { checkBuffers, type RecordRequest, type RecordSummary, type Recorder } from "../../counting/recording.ts";
import type { WorkloadEnd } from "../../workload/workload.ts";
import { adviceOn } from "../../objects/advice.ts";
import { checkCapable, candidatesFor, required } from "../../objects/choice.ts";
import { checkEventRule } from "../../objects/validation.ts";
import { prepareWorkload } from "../../workload/create.ts";
import type { BackendName } from "../../counting/backend.ts";
import { localBackend } from "../../objects/backends.ts";
import type { Scope } from "../../query/scope.ts";
import { endingSignal, untilOver } from "../../targets/ending.ts";
import { healthCaveats, targetNotices } from "../../targets/health.ts";
import { resolveTarget } from "../../targets/resolve.ts";
import { parseQuery } from "../../query/query.ts";

export interface RecordResult extends RecordSummary {
  end?: WorkloadEnd;
}

export interface RecordedCommand {
  argumentCount: number;
  stdoutToStderr: boolean;
  systemWide: boolean;
}

/** Checks all that needs no tracer, then runs `action` with a way to open the recorder. */
async function withRecorder(
  request: RecordRequest,
  action: (open: () => Recorder, cleanup: Cleanup) => Promise<RecordResult>,
): Promise<RecordResult> {
  const [name] = candidatesFor("auto", { ability: "record", probes: [] }) as [BackendName];
  const query = parseQuery({ ...request, scope: {}, token: "" }, "capture", []);
  checkCapable(name, { ability: "run", probes: checkEventRule(request) }, "they can be counted with hitctl run");
  checkBuffers(request.buffers);
  try {
    const record = required((await localBackend(name)).record, name, "record");
    (await adviceOn(name, query)).forEach(announce);
    return await withCleanup((cleanup) => action(() => record(request, query, cleanup), cleanup));
  } catch (error) {
    // The advice of the code that is shared with counting names a flag that `record` does not have.
    if (!(error instanceof HitctlError)) throw error;
    const hint = error.hint.replace("use --backend bpf", "use hitctl run or notifier with --backend bpf");
    throw new HitctlError(error.code, error.message, { hint, excerpt: error.excerpt, cause: error });
  }
}

export function recordCommand(
  request: RecordRequest,
  { systemWide, ...options }: RecordedCommand,
): Promise<RecordResult> {
  return withRecorder(request, async (open) => {
    const workload = prepareWorkload({ ...options, waitTree: false });
    const recorder = open();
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

/** Ends at a signal, after `duration` milliseconds, or with the processes in `scope`. */
export function recordUntilStopped(request: RecordRequest, scope: Scope, duration?: number): Promise<RecordResult> {
  return withRecorder(request, async (open, cleanup) => {
    const target = resolveTarget(scope);
    const recorder = open();
    const interrupted = endingSignal();
    const underWay = recorder.start(target.scope);
    targetNotices(target).forEach(announce);
    announce(`recording to ${request.output}; Ctrl-C ends it`);
    await Promise.race([untilOver({ target, duration }, cleanup), interrupted, underWay.failed]);
    const summary = underWay.stop();
    return { ...summary, caveats: [...summary.caveats, ...healthCaveats(target, undefined)] };
  });
}
