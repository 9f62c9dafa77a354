/** The few native calls that NetBSD needs too: through the addon there, else through koffi. Each throws a SystemError. */
import { struct, u32, encodeValue } from "../abi/layout.ts";
import { unlessErrno } from "../common/errors.ts";
import { callAddon, usesAddon } from "./addon.ts";
import { call } from "./ffi.ts";
import { ucred, SOL_SOCKET } from "../abi/linux.ts";

const LOCK_EX = 2;
const LOCK_NB = 4;
const SO_PEERCRED = 17;
const peer = struct(ucred);
const cpuidRegisters = struct({ eax: u32, ebx: u32, ecx: u32, edx: u32 });

export function ioctl(fd: number, request: number, argument: Uint8Array | number | bigint = 0): number {
  if (!usesAddon()) return call("ioctl", fd, request, argument);
  return callAddon("ioctl", fd, request, typeof argument === "number" ? BigInt(argument) : argument);
}

/** Takes an exclusive lock, which ends when the descriptor is closed. False if another has it and `wait` is off. */
export function lockFile(fd: number, wait: boolean): boolean {
  const lock = (): number =>
    usesAddon() ? callAddon("lock", fd, Number(wait)) : call("flock", fd, LOCK_EX | (wait ? 0 : LOCK_NB));
  return unlessErrno(["EAGAIN"], lock) !== undefined;
}

/** Who is at the other end of a Unix socket, as the kernel says. */
export function peerCredentials(fd: number): { pid: number; uid: number; gid: number } {
  const credentials = peer.encode();
  if (usesAddon()) callAddon("peer", fd, 0, credentials);
  else call("getsockopt", fd, SOL_SOCKET, SO_PEERCRED, credentials, encodeValue(u32, peer.size));
  return peer.decode(credentials);
}

/** One leaf of x86's CPUID. Undefined on other processors, for a leaf that is not there, and without the addon. */
export function cpuid(leaf: number): { eax: number; ebx: number; ecx: number; edx: number } | undefined {
  if (!usesAddon()) return undefined;
  const registers = cpuidRegisters.encode();
  return unlessErrno(["ENOSYS"], () => {
    callAddon("cpuid", -1, leaf, registers);
    return cpuidRegisters.decode(registers);
  });
}
