/** A rule's scope in an apply file, and how it differs from that of a rule that exists. */
import { resolve } from "node:path";
import { parseCount, type Range } from "../../common/quantities.ts";
import { scopeMembers, type Scope } from "../../query/scope.ts";
import { cgroupPlaces, resolveNames } from "../../targets/resolve.ts";
import { parseComm, parseContainer, parsePids, parseUnit, parseUser, pidScope } from "../../targets/syntax.ts";
import { userId } from "../../targets/users.ts";
import type { Entry, Fields } from "../user-files/entry.ts";

const parseNumber = (text: string, what: string, { min, max }: Range<number>): number =>
  Number(parseCount(text, what, { min: BigInt(min), max: BigInt(max) }));

/** Some countries write one number as 4,242 or 4 242, so in a file that is not taken for two. */
function pidsIn(entry: Entry): number[] {
  const items = entry.items();
  if (items.length === 0) throw entry.error(`${entry.label} has no value`, "give it a process id, or remove the line");
  return items.flatMap((item) => {
    if (!/^\d{1,3}(?:[, ]\d{3})+$/.test(item.text()))
      return item.parse((text, what) => parsePids(text, what, parseNumber));
    throw item.error(
      `${item.label} ${item.text()} may be one id or several`,
      "write one without gaps, or several as [1, 234]",
    );
  });
}

function userIn(entry: Entry): number {
  const user = entry.parse((text, what) => parseUser(text, what, parseNumber));
  return typeof user === "number" ? user : entry.check(() => userId(user));
}

/** A relative path starts from `directory`. */
export function scopeIn(fields: Fields<(typeof scopeMembers)[number]>, directory: string): Scope {
  const { pid, tree, comm, unit, container, cgroup, uid } = fields;
  const [pids, roots, name] = [pid && pidsIn(pid), tree && pidsIn(tree), comm?.exactText() ?? ""];
  return {
    ...(pid ?? tree)?.check(() => pidScope(pids, roots)),
    comm: comm?.check(() => parseComm(name, comm.label)),
    unit: unit?.parse(parseUnit),
    container: container?.parse(parseContainer),
    cgroup: cgroup && resolve(directory, cgroup.text()),
    uid: uid && userIn(uid),
  };
}

/** The members that differ. A cgroup, unit or container that a rule has already need not run now. */
export function scopeDifferences(wanted: Scope, actual: Scope): string[] {
  const { unit, container, cgroup } = wanted;
  const isSameUnit = unit === actual.unit || `${unit}.service` === actual.unit;
  const isSameCgroup = cgroup !== undefined && cgroupPlaces(cgroup).some((place) => place === actual.cgroup);
  const resolved = {
    ...wanted,
    ...resolveNames({ cgroup: isSameCgroup ? undefined : cgroup, unit: isSameUnit ? undefined : unit }),
    ...(isSameCgroup && { cgroup: actual.cgroup }),
    ...(isSameUnit && { unit: actual.unit }),
    ...(container !== undefined && actual.container?.startsWith(container) && { container: actual.container }),
  };
  return scopeMembers.filter((name) => JSON.stringify(resolved[name]) !== JSON.stringify(actual[name]));
}
