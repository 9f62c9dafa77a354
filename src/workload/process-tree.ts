import type { WorkloadEnd } from "./workload.ts";
import { ownChildren } from "../sys/proc.ts";
import {
  adoptOrphans,
  isContinueStatus,
  isStopStatus,
  waitFor,
  WCONTINUED,
  WNOHANG,
  WUNTRACED,
} from "../sys/process.ts";
import { endByWaitStatus, fatalSignal } from "./end.ts";
import type { SignalRelay } from "./relay.ts";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/**
 * A command and its descendants. Those that lose their parent become hitctl's children, so once the command has
 * ended, some descendant runs exactly if hitctl has a child that it did not have before.
 */
export class ProcessTree {
  /** Children that are no part of the tree: the holder, a shell's process substitution, or an earlier run's orphans. */
  private readonly earlierChildren = new Set(ownChildren());

  /** The tree must be made before the command starts. */
  constructor(
    private readonly relay: SignalRelay,
    private readonly waitTree: boolean,
  ) {
    adoptOrphans(true);
  }

  /** Waits in the event loop, which stays free for other work. */
  watch(pid: number): Promise<WorkloadEnd> {
    return new Promise((resolve) => {
      let status: number | undefined;
      let waitsForDescendants = this.waitTree;
      // A signal listener alone does not keep Node running.
      const keepAlive = setInterval(() => {}, LONGEST_TIMER_MS);

      const check = (): void => {
        status ??= this.collectCommand(pid);
        const remain = this.collectOrphans(status === undefined ? pid : undefined);
        if (status === undefined || (remain && waitsForDescendants)) return;
        clearInterval(keepAlive);
        process.off("SIGCHLD", check);
        adoptOrphans(false);
        this.relay.release();
        resolve(endByWaitStatus(status, remain));
      };

      this.relay.follow(pid, () => {
        waitsForDescendants = false;
        if (status !== undefined) check();
      });
      process.on("SIGCHLD", check);
      check();
    });
  }

  /** The command's wait status, if it has ended. */
  private collectCommand(pid: number): number | undefined {
    for (;;) {
      const change = waitFor(pid, WNOHANG | WUNTRACED | WCONTINUED);
      if (change === "running") return undefined;
      if (change === "none") throw new Error("the workload was collected elsewhere");
      const { status } = change;
      if (!isStopStatus(status) && !isContinueStatus(status)) {
        this.relay.noteEnded(fatalSignal(status) !== 0);
        return status;
      }
      this.relay.noteStopped(isStopStatus(status));
    }
  }

  /** Collects the orphans that have ended, and tells whether any is left. */
  private collectOrphans(runningCommand: number | undefined): boolean {
    for (;;) {
      const children = ownChildren();
      // Without /proc there is only "any child", which must not take the command's own status.
      if (!children && runningCommand !== undefined) return true;
      const orphans = children?.filter((pid) => pid !== runningCommand && !this.earlierChildren.has(pid)) ?? [-1];
      const changes = orphans.map((pid) => waitFor(pid, WNOHANG));
      // An orphan that has ended may have left children of its own since the list was read.
      if (changes.every((change) => typeof change === "string")) return changes.includes("running");
    }
  }
}
