import { closeSync, constants as fileConstants, openSync } from "node:fs";
import { constants } from "node:os";
import { unlessErrno } from "../common/errors.ts";
import { noteWorkloadOutput } from "../common/open-line.ts";
import { writeState } from "../common/pending-write.ts";
import type { GroupSignalDetector } from "./group-signal.ts";

type Signal = NodeJS.Signals;

const endingSignals: readonly Signal[] = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"];
const otherSignals: readonly Signal[] = ["SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH"];
const jobSignals: readonly Signal[] = ["SIGTSTP", "SIGCONT"];
const terminalSignals: readonly Signal[] = ["SIGINT", "SIGQUIT", "SIGTSTP", "SIGWINCH"];

/** How long after a workload's end a signal waits, so that a second Ctrl-C does not cost the report. */
const REPORT_GRACE_MS = 2000;

function hasTerminal(): boolean {
  try {
    closeSync(openSync("/dev/tty", fileConstants.O_RDONLY | fileConstants.O_NONBLOCK));
    return true;
  } catch {
    return false;
  }
}

interface Followed {
  pid: number;
  onInterrupt: () => void;
  ended: boolean;
  stopped: boolean;
  /** hitctl was asked to suspend, and does so once the command has stopped. */
  suspending: boolean;
  askedToEnd: boolean;
}

export interface RelayOptions {
  groupSignals: GroupSignalDetector | undefined;
  /** Bit N - 1 is set if hitctl was started with signal N ignored. */
  ignoredSignals: bigint;
  /** Whether `noteStopped` will be called. */
  seesStops: boolean;
}

/** Passes the signals that hitctl receives on to the command, but for those that the command received as well. */
export class SignalRelay {
  private followed: Followed | undefined;
  private postponed: Signal | undefined;
  private grace: NodeJS.Timeout | undefined;
  private readonly signals: readonly Signal[];
  private readonly listener = (signal: Signal): void => this.receive(signal);

  constructor(private readonly options: RelayOptions) {
    this.signals = [...endingSignals, ...otherSignals, ...(options.seesStops ? jobSignals : [])];
  }

  /** Call before the command starts, so that no signal finds hitctl unprepared. */
  listen(): void {
    for (const signal of this.signals) {
      if (!process.listeners(signal).includes(this.listener)) process.on(signal, this.listener);
    }
    this.options.groupSignals?.awaitReady();
  }

  /** `onInterrupt` is called when a signal means that descendants should not be waited for. */
  follow(pid: number, onInterrupt: () => void): void {
    noteWorkloadOutput();
    clearTimeout(this.grace);
    this.followed = { pid, onInterrupt, ended: false, stopped: false, suspending: false, askedToEnd: false };
    const { postponed } = this;
    this.postponed = undefined;
    if (postponed) this.receive(postponed);
  }

  noteStopped(stopped: boolean): void {
    if (!this.followed) return;
    this.followed.stopped = stopped;
    this.suspendIfDue(this.followed);
  }

  noteEnded(bySignal: boolean): void {
    if (!this.followed) return;
    this.followed.ended = true;
    if (bySignal && this.followed.askedToEnd) this.followed.onInterrupt();
  }

  /** The workload is over, or never started. The relay goes on listening for a short grace period. */
  release(): void {
    if (this.followed) noteWorkloadOutput();
    this.followed = undefined;
    clearTimeout(this.grace);
    this.grace = setTimeout(() => this.stopListening(), REPORT_GRACE_MS).unref();
  }

  private stopListening(): void {
    if (writeState() === "moving") return void this.grace?.refresh();
    for (const signal of this.signals) if (!this.wasIgnored(signal)) process.off(signal, this.listener);
    if (this.postponed) process.kill(process.pid, this.postponed);
  }

  private wasIgnored(signal: Signal): boolean {
    return ((this.options.ignoredSignals >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n;
  }

  private receive(signal: Signal): void {
    const { followed } = this;
    const { groupSignals } = this.options;
    const asksToEnd = endingSignals.includes(signal) && !this.wasIgnored(signal);
    const alreadyReached = groupSignals
      ? groupSignals.reached(followed?.pid ?? 0, constants.signals[signal])
      : terminalSignals.includes(signal) && hasTerminal();
    if (!followed) {
      if (asksToEnd) this.postponed = signal;
      return;
    }
    followed.askedToEnd ||= asksToEnd;
    if (followed.ended) {
      if (asksToEnd) followed.onInterrupt();
    } else if (!alreadyReached) {
      unlessErrno(["ESRCH", "EPERM"], () => process.kill(followed.pid, signal));
    }
    if (jobSignals.includes(signal)) followed.suspending = signal === "SIGTSTP" && !this.wasIgnored(signal);
    this.suspendIfDue(followed);
  }

  /** The shell sees the job stop only after the command has, so an editor has time to put the terminal in order. */
  private suspendIfDue(followed: Followed): void {
    if (!followed.suspending || !(followed.stopped || followed.ended)) return;
    followed.suspending = false;
    process.off("SIGTSTP", this.listener);
    process.kill(process.pid, "SIGTSTP");
    process.on("SIGTSTP", this.listener);
  }
}
