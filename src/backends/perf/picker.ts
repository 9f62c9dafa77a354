/** Picks a scope's samples from those of more processes. It is told of changes in their order among the samples. */
import { plural } from "../../common/text.ts";
import type { Caveat } from "../../counting/caveats.ts";
import type { Scope } from "../../query/scope.ts";
import { cgroupIdAt, cgroupPathAt, cgroupsBelow } from "../../sys/kernel/cgroups.ts";
import { unlessErrno } from "../../common/errors.ts";
import { cgroupDirectory, cgroupTest, namesCgroup, nameTest, userOf } from "../../targets/members.ts";
import type { ProcessChange } from "../sampling/source.ts";

export class SamplePicker {
  /** Whether samples must name their cgroup. */
  readonly needsCgroups: boolean;
  filtered = 0n;
  private undecided = 0;
  private readonly hasName: ReturnType<typeof nameTest>;
  private readonly isInCgroup: ReturnType<typeof cgroupTest>;
  private readonly named = new Set<number>();
  /** By id, whether a cgroup is in the scope. */
  private readonly cgroups = new Map<number, boolean>();
  /** The kernel reports no change of user, so /proc is asked again in each round. */
  private readonly users = new Map<number, number | undefined>();
  private readonly askedThisRound = new Set<number>();

  constructor(private readonly scope: Scope) {
    this.needsCgroups = namesCgroup(scope);
    [this.hasName, this.isInCgroup] = [nameTest(scope), cgroupTest(scope)];
    this.findCgroups();
  }

  beginRound(): void {
    this.askedThisRound.clear();
  }

  note(change: ProcessChange): void {
    const { named, users } = this;
    if (change.kind !== "name" && change.kind !== "fork") return;
    const isNamed = change.kind === "name" ? this.hasName(change.name) : named.has(change.parent);
    if (isNamed) named.add(change.pid);
    else named.delete(change.pid);
    if (change.kind !== "fork" || this.scope.uid === undefined) return;
    // Only a child of root's is likely to become another user.
    users.set(change.pid, this.userOf(change.parent) || undefined);
    this.askedThisRound.delete(change.pid);
  }

  /** The kernel reports each new cgroup, even one that is gone by the time that its samples are read. */
  noteCgroup(id: number, path: string): void {
    if (this.isInCgroup(path)) this.cgroups.set(id, true);
  }

  picks(pid: number, cgroupId: number): boolean {
    const { comm, uid } = this.scope;
    const isPicked =
      (comm === undefined || this.named.has(pid)) &&
      (!this.needsCgroups || this.hasCgroup(cgroupId)) &&
      (uid === undefined || this.isOfUser(pid, uid));
    if (!isPicked) this.filtered++;
    return isPicked;
  }

  caveats(lostChanges: bigint): Caveat[] {
    const messages = [
      this.undecided > 0 &&
        `left out ${plural(this.undecided, "sample")} of processes that ended before their user was known`,
      lostChanges > 0n && "records about processes were lost, so samples may have been picked wrongly",
    ];
    return messages.flatMap((message) => (message ? { code: "not_followed", message } : []));
  }

  private userOf(pid: number): number | undefined {
    if (!this.askedThisRound.has(pid)) this.users.set(pid, userOf(pid) ?? this.users.get(pid));
    this.askedThisRound.add(pid);
    return this.users.get(pid);
  }

  /** Pid 0 is an idle CPU, which is no user's. */
  private isOfUser(pid: number, uid: number): boolean {
    const user = pid === 0 ? -1 : this.userOf(pid);
    if (user === undefined) this.undecided++;
    return user === uid;
  }

  private hasCgroup(id: number): boolean {
    if (!this.cgroups.has(id)) {
      this.cgroups.set(id, false);
      this.findCgroups();
    }
    return this.cgroups.get(id) === true;
  }

  private findCgroups(): void {
    const top = cgroupDirectory(this.scope);
    for (const directory of top === undefined ? [] : [top, ...cgroupsBelow(top)]) {
      const path = unlessErrno(["ENOENT"], () => cgroupPathAt(directory));
      if (path !== undefined) this.noteCgroup(Number(cgroupIdAt(directory)), path);
    }
  }
}
