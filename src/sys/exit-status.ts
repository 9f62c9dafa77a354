import { PIDFD_GET_INFO, PIDFD_INFO_EXIT, pidfdInfo } from "../abi/pidfd.ts";
import type { Descriptor } from "./descriptor.ts";
import { call } from "./ffi.ts";

/** The wait status of a process that its parent has reaped. Before Linux 6.15 the call fails, or gives 0. */
export function waitStatusOfReaped(pidfd: Descriptor): number {
  const info = pidfdInfo.encode({ mask: PIDFD_INFO_EXIT });
  call("ioctl", pidfd.fd, PIDFD_GET_INFO.number, info);
  return pidfdInfo.decode(info).exit_code;
}
