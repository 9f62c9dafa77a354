import type { Step } from "../sys/child/trampoline.ts";

/** As timeout(1) has it. */
export const TIMED_OUT_STATUS = 124;

/** Once the time is up: whether the tree is being ended, or some of it could not be. */
export type Overtime = "ending" | "given-up";

/** How a workload ended: with an exit code or by a signal. One that has timed out and could not be ended has neither. */
export interface WorkloadEnd {
  exitCode: number | null;
  signal: string | null;
  /** What a shell would report: the exit code, or 128 plus the signal's number. After a timeout it is 124. */
  status: number;
  descendantsRemain: boolean;
  /** hitctl ended the tree at its `--timeout`. */
  timedOut?: true;
}

export interface StartOptions {
  /** Set on top of the environment that hitctl was started with. */
  env?: Record<string, string>;
  /** Called with the command's process, which waits before its execve. If this throws, the command does not run. */
  onFork?: (pid: number) => void;
  /** Under `--user`: calls for the process to make before it changes user, given its lowest spare descriptor. */
  whileRoot?: (spareDescriptor: number) => Step[];
}

export interface RunningWorkload {
  pid: number;
  /** Resolves when the command has ended; under `--wait-tree`, when all its descendants have. */
  wait(): Promise<WorkloadEnd>;
}

export interface StoppedWorkload extends RunningWorkload {
  resume(): void;
  /** Kills the process before the command has run. */
  abandon(): void;
}

/** A process that waits to exec the command. Its tracer calls waitpid, and reports each change through the `note` methods. */
export interface WorkloadBeforeExec {
  pid: number;
  /** The file that the process will execute. */
  path: Buffer;
  /** Lets the process go on to its execve. `onInterrupt` is called when a signal asks hitctl not to wait for descendants. */
  release(onInterrupt: () => void): void;
  /** Kills the process before the command has run. */
  abandon(): void;
  /** After the exec: whether the seccomp filter is in place. */
  isFiltered(): boolean;
  /** The command has been stopped by a signal, or continued. */
  noteStopped(stopped: boolean): void;
  /** The command has ended with this wait status. Throws if that is because its execve failed. */
  noteEnded(status: number): void;
  /** While the tree is being ended, the tracer waits for all of it. `onInterrupt` is called when that is given up. */
  overtime(): Overtime | undefined;
  /** Ends the run, once the tracer has stopped waiting. */
  finish(descendantsRemain: boolean): Promise<WorkloadEnd>;
}

export interface BeforeExecOptions extends StartOptions {
  /** Classic BPF instructions, installed just before the execve. */
  seccompFilter?: Uint8Array;
}

/**
 * A command to run with the arguments, environment, descriptors, signal state and limits that hitctl was started
 * with. Starting fails with COMMAND_NOT_FOUND or CANNOT_EXECUTE. A workload that has ended can be started again.
 */
export interface Workload {
  readonly waitTree: boolean;
  /** Whether its tracer may write counting code into it, and make system calls in its name. */
  readonly mayPatch: boolean;
  /** Under `--user`, whom the command runs as. */
  readonly uid?: number;
  /** The command is the only child that this call leaves, and a child of the calling thread. */
  start(options?: StartOptions): RunningWorkload;
  /** Starts the command stopped: its execve has returned, and none of its instructions has run. */
  startStopped(options?: StartOptions): Promise<StoppedWorkload>;
  /** Starts the process, which waits for `release` before its execve. */
  startBeforeExec(options?: BeforeExecOptions): WorkloadBeforeExec;
}
