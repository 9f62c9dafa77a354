/** Containers, found by the names that their engines give their cgroups. */
import { basename } from "node:path";
import { HitctlError } from "../common/errors.ts";
import { listOf, textFromBytes } from "../common/text.ts";
import { cgroupRoot, cgroupsBelow, pidsInCgroup } from "../sys/kernel/cgroups.ts";
import { commOf } from "./processes.ts";

const SHORT_ID_LENGTH = 12;

/**
 * The id in a name such as `docker-ID.scope`, `cri-containerd-ID.scope`, `libpod-ID` or a bare `ID`. Podman and CRI-O
 * name the cgroup of a container's monitor, conmon, after it too.
 */
export const containerIdIn = (name: string): string | undefined =>
  /(?:^|(?<!conmon)[-:])([0-9a-f]{64})(?:\.scope)?$/.exec(name)?.[1];

export const shortId = (id: string): string => id.slice(0, SHORT_ID_LENGTH);

/** The cgroup of each running container, by its id. */
function containers(): Map<string, string> {
  const root = cgroupRoot();
  const found = new Map<string, string>();
  for (const directory of root === undefined ? [] : cgroupsBelow(root)) {
    const id = containerIdIn(basename(directory));
    if (id !== undefined && !found.has(id)) found.set(id, directory);
  }
  return found;
}

export const containerDirectory = (id: string): string | undefined => containers().get(id);

/** With the name of its first process, by which people can tell it, and enough of its id to tell it from `prefix`. */
function describe([id, directory]: [string, string], prefix: string): string {
  const [pid] = pidsInCgroup(directory);
  const name = pid === undefined ? undefined : commOf(pid);
  return id.slice(0, Math.max(SHORT_ID_LENGTH, prefix.length + 4)) + (name ? ` (${textFromBytes(name)})` : "");
}

/** The whole id that starts with `prefix`. */
export function resolveContainer(prefix: string): string {
  const all = [...containers()];
  const matching = all.filter(([id]) => id.startsWith(prefix));
  const [only, another] = matching;
  if (only && !another) return only[0];
  const shown = (another ? matching : all).map((container) => describe(container, another ? prefix : ""));
  if (another) {
    throw new HitctlError("AMBIGUOUS_TARGET", `${matching.length} containers have an id that starts with ${prefix}`, {
      hint: `give more of one: ${listOf(shown, 8)}`,
    });
  }
  const how = /^[0-9a-f]+$/.test(prefix) ? "" : "give its id as docker ps shows it, and not its name; ";
  throw new HitctlError("NO_SUCH_TARGET", `no container has an id that starts with '${prefix}'`, {
    hint:
      how + (shown.length > 0 ? `those that run are ${listOf(shown, 8)}` : "none runs in a cgroup of version 2 here"),
  });
}
