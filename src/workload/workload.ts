/** How a workload ended: with an exit code or by a signal. */
export interface WorkloadEnd {
  exitCode: number | null;
  signal: string | null;
  /** What a shell would report: the exit code, or 128 plus the signal's number. */
  status: number;
  descendantsRemain: boolean;
}

export interface StartOptions {
  /** Set on top of the environment that hitctl was started with. */
  env?: Record<string, string>;
}

export interface RunningWorkload {
  pid: number;
  /** Resolves when the command has ended; under `--wait-tree`, when all its descendants have. */
  wait(): Promise<WorkloadEnd>;
}

export interface StoppedWorkload extends RunningWorkload {
  resume(): void;
  /** Ends it before it has run. */
  abandon(): void;
}

/** A process that waits to exec the command. Its tracer does the waiting, and tells it what happens. */
export interface WorkloadBeforeExec {
  pid: number;
  /** The file that it will execute. */
  path: Buffer;
  /** Lets it go on to its execve. `onInterrupt` is called when a signal asks hitctl not to wait for descendants. */
  release(onInterrupt: () => void): void;
  /** Ends it before it has run. */
  abandon(): void;
  /** After the exec: whether the seccomp filter is in place. */
  isFiltered(): boolean;
  /** The command has been stopped by a signal, or continued. */
  noteStopped(stopped: boolean): void;
  /** The command has ended with this wait status. Throws if that is because its execve failed. */
  noteEnded(status: number): void;
  /** The tracer waits no longer. */
  finish(descendantsRemain: boolean): WorkloadEnd;
}

export interface BeforeExecOptions extends StartOptions {
  /** Classic BPF instructions, installed just before the execve. */
  seccompFilter?: Uint8Array;
}

/**
 * A command to run with the arguments, environment, descriptors, signal state and limits that hitctl was started
 * with. Starting fails with COMMAND_NOT_FOUND or CANNOT_EXECUTE. Once it has ended, it can be started again.
 */
export interface Workload {
  readonly waitTree: boolean;
  /** The command is the only child that this call makes, and a child of the calling thread. */
  start(options?: StartOptions): RunningWorkload;
  /** Starts it stopped: its execve has returned, and none of its instructions has run. */
  startStopped(options?: StartOptions): Promise<StoppedWorkload>;
  startBeforeExec(options?: BeforeExecOptions): WorkloadBeforeExec;
}
