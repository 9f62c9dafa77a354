import { constants } from "node:os";
import { ifReadable } from "../../../../symbols/input-file.ts";
import type { Descriptor } from "../../../../sys/descriptor.ts";
import { waitStatusOfReaped } from "../../../../sys/exit-status.ts";
import { openPidfd } from "../../../../sys/process.ts";
import type { Peer } from "./peer.ts";

const SIGNAL_BITS = 0x7f;

export const ABORTED = "aborted, as LTTng-UST makes a program do that has closed the tracer's descriptors";

/** Finds how a process ended that is not hitctl's child. Before Linux 6.15, that works only until it is reaped. */
export class ExitStatusProbe {
  private readonly pidfd: Descriptor | undefined;

  constructor(private readonly peer: Peer) {
    this.pidfd = ifReadable(() => openPidfd(peer.pid));
  }

  get hasAborted(): boolean {
    const { peer, pidfd } = this;
    const waitStatus = peer.stat?.waitStatus ?? (pidfd && ifReadable(() => waitStatusOfReaped(pidfd)));
    return waitStatus !== undefined && (waitStatus & SIGNAL_BITS) === constants.signals.SIGABRT;
  }

  close(): void {
    this.pidfd?.close();
  }
}
