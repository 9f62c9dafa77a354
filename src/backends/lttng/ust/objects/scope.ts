import { statSync } from "node:fs";
import { dirname } from "node:path";
import { branchUnder, nowTicks, Peer } from "../protocol/peer.ts";
import type { Scope } from "../../../../query/query.ts";
import { readProc } from "../../../../sys/proc.ts";

/** A cgroup's path within its mount, as /proc/PID/cgroup spells it. */
function cgroupName(directory: string): string {
  const { dev } = statSync(directory);
  let mount = directory;
  while (mount !== "/" && statSync(dirname(mount)).dev === dev) mount = dirname(mount);
  return directory.slice(mount.length).replace(/\/$/, "");
}

/** Tells whether a process is in `scope`, counting children from now on. */
export function scopeTest({ pid, uid, cgroup }: Scope): (peer: Peer) => boolean {
  const since = nowTicks();
  const root = pid === undefined ? undefined : new Peer(pid, -1);
  const group = cgroup === undefined ? undefined : cgroupName(cgroup);

  function inTree(peer: Peer, top: Peer): boolean {
    if (peer.id === top.id) return true;
    return (branchUnder(top.pid, peer.pid)?.startTicks ?? -1) >= since && top.isRunning;
  }

  function inGroup(peer: Peer): boolean {
    const own = /^0::(.*)$/m.exec(readProc(`${peer.pid}/cgroup`, "utf8") ?? "")?.[1];
    return own !== undefined && `${own}/`.startsWith(`${group}/`);
  }

  return (peer) =>
    (uid === undefined || peer.uid === uid) && (!root || inTree(peer, root)) && (group === undefined || inGroup(peer));
}
