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
import type { Countdown } from "./time-limit.ts";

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
    private readonly countdown: Countdown | undefined,
  ) {
    adoptOrphans(true);
  }

  /** Waits in the event loop, which stays free for other work. */
  async watch(pid: number): Promise<WorkloadEnd> {
    const { countdown } = this;
    const end = await new Promise<WorkloadEnd>((resolve) => {
      let status: number | undefined;
      let waitsForDescendants = this.waitTree;
      let isOver = false;
      // A signal listener alone does not keep Node running.
      const keepAlive = setInterval(() => {}, LONGEST_TIMER_MS);

      const check = (): void => {
        if (isOver) return;
        status ??= this.collectCommand(pid);
        const remain = this.collectOrphans(status === undefined ? pid : undefined);
        const waits = status === undefined || (remain && (waitsForDescendants || countdown?.overtime === "ending"));
        if (waits && countdown?.overtime !== "given-up") return;
        isOver = true;
        clearInterval(keepAlive);
        process.off("SIGCHLD", check);
        resolve(endByWaitStatus(status, remain));
      };

      this.relay.follow(pid, () => {
        waitsForDescendants = false;
        if (status !== undefined) check();
      });
      countdown?.begin(pid, check);
      process.on("SIGCHLD", check);
      check();
    });
    const final = countdown ? await countdown.finish(end) : end;
    adoptOrphans(false);
    this.relay.release();
    return final;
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
      if (changes.includes("running")) return true;
      // An orphan that has ended may have left children of its own since the list was read.
      if (changes.every((change) => typeof change === "string")) return false;
    }
  }
}
