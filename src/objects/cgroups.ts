/** The kernel follows a cgroup and not its path, and systemd makes a new one each time that it starts a service. */
import { statSync } from "node:fs";
import type { BackendName } from "../counting/backend.ts";
import type { Caveat } from "../counting/caveats.ts";
import { unlessErrno } from "../common/errors.ts";
import { registry } from "../backends/registry.ts";
import type { Scope } from "../query/query.ts";

/** A rule or notifier, with the cgroup that its path named when it was made. */
export interface Scoped {
  scope: Scope;
  cgroupId?: string;
}

export function cgroupIdOf({ cgroup }: Scope): string | undefined {
  if (cgroup === undefined) return undefined;
  return unlessErrno(["ENOENT", "ENOTDIR", "EACCES"], () => String(statSync(cgroup, { bigint: true }).ino));
}

export function cgroupCaveats(backend: BackendName, rules: readonly Scoped[]): Caveat[] {
  if (registry[backend].followsCgroupPaths) return [];
  return rules.flatMap(({ scope, cgroupId }): Caveat | [] => {
    const now = cgroupIdOf(scope);
    if (cgroupId === undefined || now === cgroupId) return [];
    return now === undefined
      ? { code: "cgroup_gone", message: `${scope.cgroup} is gone, and a later cgroup of that name is not counted` }
      : { code: "not_followed", message: `${scope.cgroup} has been made anew, and the new cgroup is not counted` };
  });
}
