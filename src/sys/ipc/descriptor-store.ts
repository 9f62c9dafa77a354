/** Descriptors parked in a Unix socket. They stay open for as long as any process has the socket's reading end. */
import { array, i32, struct } from "../../abi/layout.ts";
import { unlessErrno } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { addressOf, call } from "../ffi.ts";
import { cmsghdr, iovec, msghdr, AF_UNIX, SOL_SOCKET, SCM_RIGHTS } from "../../abi/linux.ts";

const SEQPACKET_NONBLOCK_CLOEXEC = 0x80805;
const SCM_MAX_FD = 253;

const rights = struct({ ...cmsghdr, fds: array(i32, SCM_MAX_FD) });

/** Sends or receives one byte with `control`. False if there is nothing to receive. */
function exchange(direction: "sendmsg" | "recvmsg", socket: number, control: Buffer): boolean {
  const vector = iovec.encode({ iov_base: addressOf(Buffer.alloc(1)), iov_len: 1 });
  const header = msghdr.encode({
    msg_iov: addressOf(vector),
    msg_iovlen: 1,
    msg_control: control.length > 0 ? addressOf(control) : 0,
    msg_controllen: control.length,
  });
  return unlessErrno(direction === "recvmsg" ? ["EAGAIN"] : [], () => call(direction, socket, header, 0)) === 1;
}

export class DescriptorStore {
  /** The end for another process to inherit. */
  readonly reader: Descriptor;
  private readonly writer: Descriptor;
  private messages = 0;

  constructor() {
    const ends = Buffer.alloc(8);
    call("socketpair", AF_UNIX, SEQPACKET_NONBLOCK_CLOEXEC, 0, ends);
    this.reader = new Descriptor(ends.readInt32LE(0));
    this.writer = new Descriptor(ends.readInt32LE(4));
  }

  /** The new set is in before the old one goes, so a descriptor in both is never missing. */
  replace(fds: readonly number[]): void {
    const stale = this.messages;
    for (let start = 0; start < fds.length; start += SCM_MAX_FD) {
      const some = fds.slice(start, start + SCM_MAX_FD);
      const cmsg_len = rights.offsets.fds + some.length * i32.size;
      const control = rights.encode({ cmsg_len, cmsg_level: SOL_SOCKET, cmsg_type: SCM_RIGHTS, fds: some });
      exchange("sendmsg", this.writer.fd, control.subarray(0, cmsg_len));
      this.messages++;
    }
    // Descriptors that find no room in a message's receiver are closed.
    for (let i = 0; i < stale; i++, this.messages--) exchange("recvmsg", this.reader.fd, Buffer.alloc(0));
  }

  close(): void {
    this.reader.close();
    this.writer.close();
  }
}

/** Takes every descriptor out of the store whose reading end is `reader`. */
export function takeStored(reader: number): number[] {
  const taken: number[] = [];
  for (let control = rights.encode(); exchange("recvmsg", reader, control); control = rights.encode()) {
    const { cmsg_len, fds } = rights.decode(control);
    taken.push(...fds.slice(0, Math.max(0, Number(cmsg_len) - rights.offsets.fds) / i32.size));
  }
  return taken;
}
