/** Non-blocking Unix stream sockets on plain descriptors, because node:net cannot pass one. Linux only. */
import { chars, encodeValue, i32, struct, u16, u32, u64 } from "../../abi/layout.ts";
import { unlessErrno } from "../../common/errors.ts";
import { closingOnFailure } from "../../common/cleanup.ts";
import { Descriptor } from "../descriptor.ts";
import { addressOf, call } from "../ffi.ts";
import { msghdr, cmsghdr, ucred, AF_UNIX, SOL_SOCKET, iovec, SCM_RIGHTS } from "../../abi/linux.ts";

const SOCK_STREAM = 1;
const NONBLOCK_CLOEXEC = 0x80800;
const SO_PASSCRED = 16;
const SCM_CREDENTIALS = 2;
const MSG_NOSIGNAL = 0x4000;
const MSG_CMSG_CLOEXEC = 0x40000000;
const BACKLOG = 4096;

export const MAX_SOCKET_PATH_BYTES = 107;

const sockaddrUn = struct({ sun_family: u16, sun_path: chars(MAX_SOCKET_PATH_BYTES + 1) });
const mmsghdr = struct({ msg_hdr: msghdr, msg_len: u32 });
const rights = struct({ ...cmsghdr, fd: i32 });
const credentials = struct({ ...cmsghdr, ...ucred });

const openSocket = (path: string, setUp: (fd: number, address: Buffer) => void): Descriptor =>
  closingOnFailure(new Descriptor(call("socket", AF_UNIX, SOCK_STREAM | NONBLOCK_CLOEXEC, 0)), ({ fd }) =>
    setUp(fd, sockaddrUn.encode({ sun_family: AF_UNIX, sun_path: path })),
  );

/** A listening socket. Its connections carry the sender's credentials with each message. */
export const listenOn = (path: string): Descriptor =>
  openSocket(path, (fd, address) => {
    call("setsockopt", fd, SOL_SOCKET, SO_PASSCRED, encodeValue(i32, 1), i32.size);
    call("bind", fd, address, address.length);
    call("listen", fd, BACKLOG);
  });

export const connectTo = (path: string): Descriptor =>
  openSocket(path, (fd, address) => call("connect", fd, address, address.length));

/** Undefined when nobody is waiting. */
export const acceptFrom = (listener: Descriptor): Descriptor | undefined =>
  unlessErrno(["EAGAIN"], () => new Descriptor(call("accept4", listener.fd, 0, 0, NONBLOCK_CLOEXEC)));

export interface Message {
  data: Buffer;
  file?: Descriptor;
}

/** Sends in one system call, so that stopping this process cannot part them. Returns how many bytes went. */
export function sendMessages(socket: Descriptor, messages: readonly Message[]): number {
  const [only] = messages;
  if (only && !only.file && messages.length === 1) {
    return unlessErrno(["EAGAIN"], () => call("send", socket.fd, only.data, only.data.length, MSG_NOSIGNAL)) ?? 0;
  }
  const headers = Buffer.alloc(messages.length * mmsghdr.size);
  const extras = Buffer.alloc(messages.length * (iovec.size + rights.size));
  const base = addressOf(extras);
  messages.forEach(({ data, file }, i) => {
    const vector = i * (iovec.size + rights.size);
    const control = vector + iovec.size;
    iovec.write(extras, vector, { iov_base: addressOf(data), iov_len: data.length });
    const cmsg_len = rights.offsets.fd + i32.size;
    if (file) rights.write(extras, control, { cmsg_len, cmsg_level: SOL_SOCKET, cmsg_type: SCM_RIGHTS, fd: file.fd });
    const attached = file && { msg_control: base + BigInt(control), msg_controllen: rights.size };
    msghdr.write(headers, i * mmsghdr.size, { msg_iov: base + BigInt(vector), msg_iovlen: 1, ...attached });
  });
  const sent = unlessErrno(["EAGAIN"], () => call("sendmmsg", socket.fd, headers, messages.length, MSG_NOSIGNAL)) ?? 0;
  let bytes = 0;
  for (let i = 0; i < sent; i++) bytes += u32.read(headers, i * mmsghdr.size + mmsghdr.offsets.msg_len);
  return bytes;
}

const RECEIVE_BYTES = 1 << 16;
let inbox: { data: Buffer; control: Buffer; vector: Buffer; header: Buffer } | undefined;

function makeInbox(): NonNullable<typeof inbox> {
  const data = Buffer.alloc(RECEIVE_BYTES);
  // With room for the credentials alone, the kernel closes any descriptor that the peer sends.
  const control = credentials.encode();
  const vector = iovec.encode({ iov_base: addressOf(data), iov_len: data.length });
  const header = msghdr.encode({ msg_iov: addressOf(vector), msg_iovlen: 1, msg_control: addressOf(control) });
  return { data, control, vector, header };
}

/** What has arrived and the pid of its sender; no bytes at the end of the stream, undefined when nothing waits. */
export function receiveFrom(socket: Descriptor): { data: Buffer; senderPid: number } | undefined {
  const { data, control, header } = (inbox ??= makeInbox());
  control.fill(0);
  u64.write(header, msghdr.offsets.msg_controllen, control.length);
  const size = unlessErrno(["EAGAIN"], () => call("recvmsg", socket.fd, header, MSG_CMSG_CLOEXEC));
  if (size === undefined) return undefined;
  const { cmsg_type, pid } = credentials.decode(control);
  return { data: Buffer.from(data.subarray(0, size)), senderPid: cmsg_type === SCM_CREDENTIALS ? pid : 0 };
}
