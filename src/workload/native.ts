import { readSync, writeSync } from "node:fs";
import { closingAfter, closingOnFailure } from "../common/cleanup.ts";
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
import { errnoText, execError, findProgram } from "./program.ts";
import { SignalRelay } from "./relay.ts";
import { descriptorSteps, execSteps, limitSteps, seccompSteps, signalSteps, spareDescriptor } from "./steps.ts";
import { runThroughExec, STOP_AT_EXEC } from "./stopped.ts";
import { GroupSignalDetector } from "./group-signal.ts";
import type { TimeLimit } from "./time-limit.ts";
import type { CommandUser } from "./user.ts";

export interface Launch {
  words: [name: Buffer, ...rest: Buffer[]];
  inherited: Inheritance;
  waitTree: boolean;
  mayPatch: boolean;
  stdoutToStderr: boolean;
  timeLimit?: TimeLimit;
  user?: CommandUser;
}

type Plan = { steps: Step[]; path: Buffer };

/** Starts the command through the trampoline, on Linux. */
export class NativeWorkload implements Workload {
  readonly waitTree: boolean;
  readonly mayPatch: boolean;
  readonly uid: number | undefined;
  private readonly relay: SignalRelay;

  constructor(private readonly launch: Launch) {
    this.waitTree = launch.waitTree;
    this.mayPatch = launch.mayPatch;
    this.uid = launch.user?.account.uid;
    launch.user?.check();
    const { ignoredSignals } = launch.inherited;
    this.relay = new SignalRelay({ groupSignals: GroupSignalDetector.start(), ignoredSignals, seesStops: true });
  }

  start(options: StartOptions = {}): RunningWorkload {
    const plan = this.plan(options);
    const tree = this.newTree();
    const child = options.onFork ? this.forkThroughExec(plan, options) : this.fork(plan.steps, true);
    const failure = this.execFailure(child);
    if (failure) {
      waitFor(child.pid, 0);
      this.letGo();
      throw failure;
    }
    const end = tree.watch(child.pid);
    return { pid: child.pid, wait: () => end };
  }

  async startStopped(options: StartOptions = {}): Promise<StoppedWorkload> {
    const plan = this.plan(options);
    const tree = this.newTree();
    const { child, release, abandon } = this.forkBeforeExec(plan, options);
    const { pid } = child;
    try {
      seize(pid, STOP_AT_EXEC);
    } catch (error) {
      abandon();
      throw error;
    }
    release();
    if (!runThroughExec(pid)) {
      this.letGo();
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
    const plan = this.plan(options);
    const countdown = this.launch.timeLimit?.(this.waitTree);
    const { child, release, abandon } = this.forkBeforeExec(plan, options);
    let waitStatus: number | undefined;
    return {
      pid: child.pid,
      path: plan.path,
      abandon,
      release: (onInterrupt) => {
        this.relay.follow(child.pid, onInterrupt);
        countdown?.begin(child.pid, onInterrupt);
        release();
      },
      isFiltered: () => options.seccompFilter !== undefined && child.errnoOf("seccomp") === 0,
      noteStopped: (stopped) => this.relay.noteStopped(stopped),
      noteEnded: (status) => {
        waitStatus = status;
        this.relay.noteEnded(fatalSignal(status) !== 0);
        const failure = this.execFailure(child);
        if (!failure) return;
        countdown?.cancel();
        this.letGo();
        throw failure;
      },
      overtime: () => countdown?.overtime,
      finish: async (descendantsRemain) => {
        const end = endByWaitStatus(waitStatus, descendantsRemain);
        const final = countdown ? await countdown.finish(end) : end;
        this.letGo();
        return final;
      },
    };
  }

  private newTree(): ProcessTree {
    return new ProcessTree(this.relay, this.waitTree, this.launch.timeLimit?.(this.waitTree));
  }

  private plan({ env, seccompFilter, whileRoot }: BeforeExecOptions): Plan {
    const { words, inherited, stdoutToStderr, user } = this.launch;
    const environment = withVariables(inherited.environment, { ...user?.variables, ...env });
    const path = findProgram(words[0], environment, user?.denial);
    const dropping = user?.steps ?? [];
    const steps = [
      ...(whileRoot && dropping.length > 0 ? whileRoot(spareDescriptor(inherited)) : []),
      ...descriptorSteps(inherited, stdoutToStderr),
      ...limitSteps(inherited),
      ...signalSteps(inherited),
      ...(seccompFilter ? seccompSteps(seccompFilter) : []),
      ...dropping,
      ...execSteps(path, words, environment),
    ];
    return { steps, path };
  }

  private fork(steps: Step[], awaitExec: boolean): Trampoline {
    this.relay.listen();
    try {
      return new Trampoline(steps, { awaitExec, dropping: this.launch.user?.steps });
    } catch (error) {
      this.letGo();
      const errno = errnoOf(error);
      throw errno === undefined ? error : execError(this.launch.words[0], errno);
    }
  }

  /** The child first waits for a byte on a pipe, which `release` sends. */
  private forkBeforeExec(
    { steps }: Plan,
    { onFork }: StartOptions,
  ): {
    child: Trampoline;
    release(): void;
    abandon(): void;
  } {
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
        this.letGo();
      };
      closingOnFailure({ close: abandon }, () => onFork?.(child.pid));
      return { child, release, abandon };
    } catch (error) {
      writer.close();
      throw error;
    } finally {
      reader.close();
    }
  }

  /** Returns once the child has made its execve or has ended, either of which closes its end of a pipe. */
  private forkThroughExec(plan: Plan, options: StartOptions): Trampoline {
    const { reader, writer } = openPipe();
    return closingAfter(reader, () => {
      const { child, release } = closingAfter(writer, () => this.forkBeforeExec(plan, options));
      release();
      while (unlessErrno(["EINTR"], () => readSync(reader.fd, Buffer.alloc(1))) === undefined);
      return child;
    });
  }

  private execFailure(child: Trampoline): HitctlError | undefined {
    const { words, user } = this.launch;
    const errno = child.errnoOf("execve");
    return errno === 0 ? user?.failureOf(child) : execError(words[0], errnoText(errno));
  }

  private letGo(): void {
    adoptOrphans(false);
    this.relay.release();
  }
}
