/** The paths and peers of a stopped thread's descriptors. Each is null where the kernel does not tell it. */
import { AT_FDCWD } from "../../abi/linux.ts";
import { socketAddressText } from "../../query/socket-address.ts";
import { peerAddressOf } from "../../sys/child/peer.ts";
import { readProcLink } from "../../sys/proc.ts";

/** How /proc writes what has no path, such as `pipe:[7]`, `anon_inode:[eventfd]` and `/memfd:cache (deleted)`. */
const pathless = /^(?:anon_inode:\[?([^\]]+)\]?|(\w+):\[\d+\]|\/(memfd:.*) \(deleted\))$/s;

/** A link in the thread's /proc directory, as the thread would see it from its own root. */
export function pathAt(tid: number, link: string): Buffer | null {
  const target = readProcLink(`${tid}/${link}`);
  if (target === undefined) return null;
  const kind = pathless.exec(target)?.slice(1).join("");
  const root = readProcLink(`${tid}/root`) ?? "/";
  const isJailed = root !== "/" && `${target}/`.startsWith(`${root}/`);
  return Buffer.from(kind ?? (isJailed ? target.slice(root.length) || "/" : target), "latin1");
}

/** An int in a whole register may have zeros above it. */
export function pathOf(tid: number, fd: bigint, mayBeCwd: boolean): Buffer | null {
  const isCwd = mayBeCwd && [BigInt(AT_FDCWD), BigInt.asUintN(32, BigInt(AT_FDCWD))].includes(fd);
  return pathAt(tid, isCwd ? "cwd" : `fd/${fd}`);
}

export function peerOf(pid: number, tid: number, fd: bigint): Buffer | null {
  const inode = /^socket:\[(\d+)\]$/.exec(readProcLink(`${tid}/fd/${fd}`) ?? "")?.[1];
  const address = inode === undefined ? undefined : peerAddressOf(pid, Number(fd), Number(inode));
  return address ? socketAddressText(address, address.length) : null;
}
