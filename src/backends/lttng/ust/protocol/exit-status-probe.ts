import { constants } from "node:os";
import { PIDFD_GET_INFO, PIDFD_INFO_EXIT, pidfdInfo } from "../../../../abi/pidfd.ts";
import { ifReadable } from "../../../../symbols/input-file.ts";
import { Descriptor } from "../../../../sys/descriptor.ts";
import { syscall } from "../../../../sys/ffi.ts";
import { ioctl } from "../../../../sys/portable.ts";
import { statusOf, type Peer } from "./peer.ts";

const SIGNAL_BITS = 0x7f;

export const ABORTED = "aborted, as LTTng-UST makes a program do that has closed the tracer's descriptors";

/** Finds how a process ended that is not hitctl's child. Before Linux 6.15, that works only until it is reaped. */
export class ExitStatusProbe {
  private readonly pidfd: Descriptor | undefined;

  constructor(private readonly peer: Peer) {
    this.pidfd = ifReadable(() => new Descriptor(syscall("pidfd_open", peer.pid, 0)));
  }

  get hasAborted(): boolean {
    const status = statusOf(this.peer.pid);
    const waitStatus = status && status.startTicks === this.peer.startTicks ? status.waitStatus : this.statusOfReaped();
    return (waitStatus & SIGNAL_BITS) === constants.signals.SIGABRT;
  }

  close(): void {
    this.pidfd?.close();
  }

  private statusOfReaped(): number {
    const { pidfd } = this;
    const info = pidfdInfo.encode({ mask: PIDFD_INFO_EXIT });
    if (pidfd) ifReadable(() => ioctl(pidfd.fd, PIDFD_GET_INFO.number, info));
    return pidfdInfo.decode(info).exit_code;
  }
}
