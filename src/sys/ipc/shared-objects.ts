/** Kernel objects that are handed to other processes: memory files, pipes and futexes. Linux only. */
import { constants, ftruncateSync, openSync } from "node:fs";
import { i32 } from "../../abi/layout.ts";
import { unlessErrno } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { call, cString, syscall } from "../ffi.ts";
import { MemoryMap } from "../memory-map.ts";
import { openPipe } from "../process.ts";
import { F_SETPIPE_SZ } from "../../abi/linux.ts";
import { closingOnFailure, closingAfter } from "../../common/cleanup.ts";

const MFD_CLOEXEC_ALLOW_SEALING = 3;
const F_ADD_SEALS = 1033;
const F_SEAL_SEAL_SHRINK_GROW = 7;
const FUTEX_WAKE = 1;
const EVERY_WAITER = 0x7fffffff;

/** Zeroed memory that nobody can resize, so that touching a mapping of it never raises SIGBUS. */
export const createSealedFile = (name: string, size: number): Descriptor =>
  closingOnFailure(new Descriptor(syscall("memfd_create", cString(name), MFD_CLOEXEC_ALLOW_SEALING)), ({ fd }) => {
    ftruncateSync(fd, size);
    call("fcntl", fd, F_ADD_SEALS, F_SEAL_SEAL_SHRINK_GROW);
  });

/**
 * A non-blocking pipe, open for reading and writing on one descriptor: whoever holds it is a reader too, and so
 * never gets SIGPIPE. It holds `capacity` bytes where the user's limits allow that.
 */
export function createLoopPipe(capacity: number): Descriptor {
  const { reader, writer } = openPipe();
  writer.close();
  const flags = constants.O_RDWR | constants.O_NONBLOCK;
  const pipe = closingAfter(reader, ({ fd }) => new Descriptor(openSync(`/proc/self/fd/${fd}`, flags)));
  unlessErrno(["EPERM", "ENOMEM"], () => call("fcntl", pipe.fd, F_SETPIPE_SZ, capacity));
  return pipe;
}

/** Wakes every process that waits on the first word of a file. */
export function wakeFutex(fd: number): void {
  const word = new MemoryMap(fd, i32.size, { writable: false });
  closingAfter(word, ({ address }) => syscall("futex", address, FUTEX_WAKE, EVERY_WAITER));
}
