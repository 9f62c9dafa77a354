import { constants } from "node:os";
import { bytes, i32, i64, struct, u64 } from "../../abi/layout.ts";
import { CLOCK_MONOTONIC } from "../../abi/linux.ts";
import { call, syscall } from "../ffi.ts";

const sigevent = struct({ value: u64, signo: i32, notify: i32, rest: bytes(48) });
const itimerspec = struct({ interval_sec: i64, interval_nsec: i64, value_sec: i64, value_nsec: i64 });

/** While a ticker runs, a blocking call of the main thread fails with EINTR within one period. */
export class Ticker {
  private readonly timer: number;
  private readonly listener = (): void => {};

  constructor(private readonly periodMs: number) {
    const signo = constants.signals.SIGURG;
    const id = Buffer.alloc(4);
    syscall("timer_create", CLOCK_MONOTONIC, sigevent.encode({ signo }), id);
    this.timer = id.readInt32LE();
    process.on("SIGURG", this.listener);
    call("siginterrupt", signo, 1);
  }

  setRunning(running: boolean): void {
    const nanoseconds = running ? this.periodMs * 1e6 : 0;
    const period = itimerspec.encode({ interval_nsec: nanoseconds, value_nsec: nanoseconds });
    syscall("timer_settime", this.timer, 0, period, 0);
  }

  close(): void {
    syscall("timer_delete", this.timer);
    process.off("SIGURG", this.listener);
  }
}
