import { isTree, rootsOf, type Scope } from "../../../../query/scope.ts";
import { firstProcesses, processTest } from "../../../../targets/members.ts";
import { branchUnder, nowTicks, Peer } from "../protocol/peer.ts";

/** Tells whether a process is in `scope`. An application is asked about as it registers, and not at each hit. */
export function scopeTest(scope: Scope): (peer: Peer) => boolean {
  const since = isTree(scope) ? 0 : nowTicks();
  const roots = firstProcesses(scope).map((pid) => new Peer(pid, -1));
  const passes = processTest({ ...scope, uid: undefined });

  function isUnder(peer: Peer, top: Peer): boolean {
    if (peer.id === top.id) return true;
    return (branchUnder(top.pid, peer.pid)?.startTicks ?? -1) >= since && top.isRunning;
  }

  return (peer) =>
    (scope.uid === undefined || peer.uid === scope.uid) &&
    (rootsOf(scope).length === 0 || roots.some((root) => isUnder(peer, root))) &&
    passes(peer.pid);
}
