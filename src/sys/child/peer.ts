import { fstatSync } from "node:fs";
import { namedFamilies, SOCKADDR_STORAGE_SIZE } from "../../abi/linux.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { unlessErrno } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { callUnchecked, syscall } from "../ffi.ts";
import { openPidfd } from "../process.ts";

function peerName({ fd }: Descriptor): Buffer | undefined {
  const [address, length] = [Buffer.alloc(SOCKADDR_STORAGE_SIZE), Buffer.alloc(4)];
  length.writeInt32LE(address.length);
  if (callUnchecked("getpeername", "int", fd, address, length) !== 0) return undefined;
  // A netlink socket that is not connected gives an address of zeros.
  if (address.readUInt16LE() === namedFamilies.AF_NETLINK && !address.subarray(2).some(Boolean)) return undefined;
  return address.subarray(0, length.readInt32LE());
}

/**
 * The `struct sockaddr` to which a traced process's socket is connected. A thread may have descriptors of its own, so the
 * process's one must be the socket with that inode.
 */
export function peerAddressOf(pid: number, fd: number, inode: number): Buffer | undefined {
  const process = openPidfd(pid);
  if (!process) return undefined;
  const copy = closingAfter(process, () =>
    unlessErrno(["EBADF", "EPERM", "ESRCH", "ENOSYS"], () => new Descriptor(syscall("pidfd_getfd", process.fd, fd, 0))),
  );
  return copy && closingAfter(copy, () => (fstatSync(copy.fd).ino === inode ? peerName(copy) : undefined));
}
