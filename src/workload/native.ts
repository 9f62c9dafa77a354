import { writeSync } from "node:fs";
import { linuxErrnoName } from "../abi/errno.ts";
import { errnoOf, type HitctlError, unlessErrno } from "../common/errors.ts";
import type {
  WorkloadBeforeExec,
  BeforeExecOptions,
  RunningWorkload,
  StartOptions,
  StoppedWorkload,
  Workload,
  WorkloadEnd,
} from "./workload.ts";
import { adoptOrphans, killChild, openPipe, waitFor } from "../sys/process.ts";
import { ptrace, PtraceRequest } from "../sys/child/ptrace.ts";
import { seize } from "../sys/child/seize.ts";
import { Trampoline, type Step } from "../sys/child/trampoline.ts";
import { endByWaitStatus, fatalSignal } from "./end.ts";
import { ProcessTree } from "./process-tree.ts";
import { withVariables, type Inheritance } from "./inheritance.ts";
import { execError, findProgram } from "./program.ts";
import { SignalRelay } from "./relay.ts";
import { descriptorSteps, execSteps, limitSteps, seccompSteps, signalSteps } from "./steps.ts";
import { runThroughExec, STOP_AT_EXEC } from "./stopped.ts";
import { GroupSignalDetector } from "./group-signal.ts";

export interface Launch {
  words: [name: Buffer, ...rest: Buffer[]];
  inherited: Inheritance;
  waitTree: boolean;
  mayPatch: boolean;
  stdoutToStderr: boolean;
}

/** Starts the command through the trampoline, on Linux. */
export class NativeWorkload implements Workload {
  readonly waitTree: boolean;
  readonly mayPatch: boolean;
  private readonly relay: SignalRelay;

  constructor(private readonly launch: Launch) {
    this.waitTree = launch.waitTree;
    this.mayPatch = launch.mayPatch;
    const { ignoredSignals } = launch.inherited;
    this.relay = new SignalRelay({ groupSignals: GroupSignalDetector.start(), ignoredSignals, seesStops: true });
  }

  start(options: StartOptions = {}): RunningWorkload {
    const { steps } = this.plan(options);
    const tree = new ProcessTree(this.relay, this.waitTree);
    const child = this.fork(steps, true);
    const failure = this.execFailure(child);
    if (failure) {
      waitFor(child.pid, 0);
      this.giveUp();
      throw failure;
    }
    const end = tree.watch(child.pid);
    return { pid: child.pid, wait: () => end };
  }

  async startStopped(options: StartOptions = {}): Promise<StoppedWorkload> {
    const tree = new ProcessTree(this.relay, this.waitTree);
    const { child, release, abandon } = this.forkBeforeExec(options);
    const { pid } = child;
    try {
      seize(pid, STOP_AT_EXEC);
    } catch (error) {
      abandon();
      throw error;
    }
    release();
    if (!runThroughExec(pid)) {
      this.giveUp();
      throw this.execFailure(child) ?? execError(this.launch.words[0], "EINTR");
    }
    let begin: (end: Promise<WorkloadEnd>) => void;
    const end = new Promise<WorkloadEnd>((resolve) => (begin = resolve));
    const resume = (): void => {
      ptrace(PtraceRequest.DETACH, pid);
      begin(tree.watch(pid));
    };
    return { pid, wait: () => end, resume, abandon };
  }

  startBeforeExec(options: BeforeExecOptions = {}): WorkloadBeforeExec {
    const { child, path, release, abandon } = this.forkBeforeExec(options);
    let waitStatus = 0;
    return {
      pid: child.pid,
      path,
      abandon,
      release: (onInterrupt) => {
        this.relay.follow(child.pid, onInterrupt);
        release();
      },
      isFiltered: () => options.seccompFilter !== undefined && child.errnoOf("seccomp") === 0,
      noteStopped: (stopped) => this.relay.noteStopped(stopped),
      noteEnded: (status) => {
        waitStatus = status;
        this.relay.noteEnded(fatalSignal(status) !== 0);
        const failure = this.execFailure(child);
        if (!failure) return;
        this.giveUp();
        throw failure;
      },
      finish: (descendantsRemain) => {
        this.relay.release();
        return endByWaitStatus(waitStatus, descendantsRemain);
      },
    };
  }

  private plan({ env, seccompFilter }: BeforeExecOptions): { steps: Step[]; path: Buffer } {
    const { words, inherited, stdoutToStderr } = this.launch;
    const environment = withVariables(inherited.environment, env);
    const path = findProgram(words[0], environment);
    const steps = [
      ...descriptorSteps(inherited, stdoutToStderr),
      ...limitSteps(inherited),
      ...signalSteps(inherited),
      ...(seccompFilter ? seccompSteps(seccompFilter) : []),
      ...execSteps(path, words, environment),
    ];
    return { steps, path };
  }

  private fork(steps: Step[], awaitExec: boolean): Trampoline {
    this.relay.listen();
    try {
      return new Trampoline(steps, { awaitExec });
    } catch (error) {
      this.giveUp();
      const errno = errnoOf(error);
      throw errno === undefined ? error : execError(this.launch.words[0], errno);
    }
  }

  /** The child first waits for a byte on a pipe, which `release` sends. */
  private forkBeforeExec(options: BeforeExecOptions): {
    child: Trampoline;
    path: Buffer;
    release(): void;
    abandon(): void;
  } {
    const { steps, path } = this.plan(options);
    const { reader, writer } = openPipe();
    const waitForRelease: Step[] = [
      ["close", writer.fd],
      ["read", reader.fd, Buffer.alloc(1), 1],
    ];
    try {
      const child = this.fork([...waitForRelease, ...steps], false);
      const release = (): void => {
        unlessErrno(["EPIPE"], () => writeSync(writer.fd, "\n"));
        writer.close();
      };
      const abandon = (): void => {
        killChild(child.pid);
        writer.close();
        this.giveUp();
      };
      return { child, path, release, abandon };
    } catch (error) {
      writer.close();
      throw error;
    } finally {
      reader.close();
    }
  }

  private execFailure(child: Trampoline): HitctlError | undefined {
    const errno = child.errnoOf("execve");
    return errno === 0 ? undefined : execError(this.launch.words[0], linuxErrnoName(errno) ?? `errno ${errno}`);
  }

  private giveUp(): void {
    adoptOrphans(false);
    this.relay.release();
  }
}
