import { requestGroup } from "./ioctl.ts";
import { bytes, i32, struct, u64 } from "./layout.ts";

/** `mask` asks for fields, and comes back with those that were filled. */
export const pidfdInfo = struct({ mask: u64, ids: bytes(52), exit_code: i32 });

/** From Linux 6.15, once the process has been reaped. */
export const PIDFD_INFO_EXIT = 8n;

export const PIDFD_GET_INFO = requestGroup("linux", 0xff).readWrite(11, pidfdInfo);
