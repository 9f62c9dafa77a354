/** What a traced thread shares with others, and what hitctl has put into its code. */
import { CLONE_THREAD, CLONE_VM } from "../../abi/linux.ts";
import { forkCalls } from "../../abi/ptrace.ts";
import type { Call } from "./call.ts";
import type { Known } from "./hit.ts";
import { closesMemory, restrictsCalls } from "./restrictions.ts";

/** One address space. */
export interface Memory {
  threads: number;
  /** While a thread forks, it is not known which changes to the code its child will have. */
  forking: Set<Tracee>;
  /** The command restricts its own calls, so none may be added to them, or made from another address. */
  isSandboxed: boolean;
  /** The command is about to be, or is, no longer dumpable, and then only a privileged tracer may touch its memory. */
  isClosed: boolean;
}

/** One kind of change to a thread's code. Each method is called while the thread is stopped. */
export interface Patches {
  /** For a thread that this one has just made. */
  child(child: Tracee): Patches;
  /** The thread has a new program. Its exec has yet to return. */
  executed(): void;
  /** True if the call's exit must be seen. */
  entered(call: Call): boolean;
  /** `call` is undefined where its entry was not seen. */
  returned(call: Call | undefined): void;
  /** At a signal, or with 0 at a stop for job control. Gives the signal that the thread is to get, or 0. */
  stopped(signal: number): number;
  /** At the thread's last stop. */
  dying(): void;
  /**
   * Before a detach, for `tid`: this thread, or a child that it has just made. Moves it to where it can go on without
   * the patches. With `isTrap` it has stopped for SIGTRAP; true if that was a breakpoint's, which it must not get.
   */
  leave?(tid: number, isTrap: boolean): boolean;
  /** Then, once for each address space: gives the command its own code back. */
  remove?(tid: number): void;
}

export type Patcher = (tracee: Tracee) => Patches;

const memoryLike = ({ isSandboxed = false, isClosed = false }: Partial<Memory>): Memory => ({
  threads: 0,
  forking: new Set(),
  isSandboxed,
  isClosed,
});

export class Tracee {
  patches: Patches[] = [];
  private isGone = false;

  private constructor(
    public tid: number,
    readonly known: Known,
    public memory: Memory,
    public process: { threads: number },
  ) {
    memory.threads++;
    process.threads++;
  }

  static first(tid: number, known: Known, patchers: readonly Patcher[]): Tracee {
    const tracee = new Tracee(tid, known, memoryLike({}), { threads: 0 });
    tracee.patches = patchers.map((patcher) => patcher(tracee));
    return tracee;
  }

  child(tid: number, cloneFlags: number): Tracee {
    const memory = cloneFlags & CLONE_VM ? this.memory : memoryLike(this.memory);
    const process = cloneFlags & CLONE_THREAD ? this.process : { threads: 0 };
    const child = new Tracee(tid, { stacks: this.known.stacks }, memory, process);
    child.patches = this.patches.map((patches) => patches.child(child));
    this.memory.forking.delete(this);
    return child;
  }

  executed(): void {
    this.memory.threads--;
    this.memory = { ...memoryLike(this.memory), threads: 1, isClosed: false };
    this.process = { threads: 1 };
    for (const patches of this.patches) patches.executed();
  }

  /** True if the call's exit must be seen. */
  entered(call: Call): boolean {
    if (call.syscall.seen === "both") {
      if (forkCalls.has(call.syscall.name)) this.memory.forking.add(this);
      this.memory.isSandboxed ||= restrictsCalls(call);
      this.memory.isClosed ||= closesMemory(call);
    }
    let needsExit = false;
    for (const patches of this.patches) needsExit = patches.entered(call) || needsExit;
    return needsExit;
  }

  returned(call: Call | undefined): void {
    this.memory.forking.delete(this);
    for (const patches of this.patches) patches.returned(call);
  }

  /** Gives the signal that the thread is to get, or 0. */
  stopped(signal: number): number {
    return this.patches.reduce((pending, patches) => patches.stopped(pending), signal);
  }

  dying({ isStopped }: { isStopped: boolean }): void {
    if (this.isGone) return;
    this.isGone = true;
    this.memory.threads--;
    this.process.threads--;
    this.memory.forking.delete(this);
    if (isStopped) for (const patches of this.patches) patches.dying();
  }
}
