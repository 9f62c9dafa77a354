/** Paths as another process sees them, which may be in a container or a chroot. */
import { readlinkSync } from "node:fs";
import { HitctlError } from "../common/errors.ts";
import { ifReadable } from "./input-file.ts";

/** As many as the kernel follows. */
const MAX_LINKS = 40;

const below = (root: string, names: readonly string[]): string => [root.replace(/\/+$/, ""), ...names].join("/");

/**
 * A path that opens what `path` names for a process whose root directory is `root`, such as /proc/PID/root. The kernel
 * would follow an absolute link from our own root instead. The file need not exist; a circle of links is NO_SUCH_FILE.
 */
export function pathInRoot(root: string, path: string): string {
  if (root === "/") return path;
  const pending = path.split("/");
  const walked: string[] = [];
  for (let name, links = 0; (name = pending.shift()) !== undefined;) {
    if (name === "..") walked.pop();
    if (name === "" || name === "." || name === "..") continue;
    const target = ifReadable(() => readlinkSync(below(root, [...walked, name])));
    if (target === undefined) {
      walked.push(name);
      continue;
    }
    if (++links > MAX_LINKS) {
      throw new HitctlError("NO_SUCH_FILE", `${path} in ${root} is a circle of links`, { hint: "check the path" });
    }
    if (target.startsWith("/")) walked.length = 0;
    pending.unshift(...target.split("/"));
  }
  return below(root, walked) || "/";
}

/** A file as a process sees it. */
export interface RootedPath {
  root: string;
  /** Absolute within `root`. */
  path: string;
}

const withoutPrefix = (path: string, directory: string): string =>
  path.startsWith(`${directory}/`) ? path.slice(directory.length) : path;

/** Splits a path that leads through `root`, or through /proc/PID/root, exe or map_files. Any other keeps its name. */
export function rootedPath(path: string, root?: string): RootedPath {
  const [, process, rest] = /^(\/proc\/\d+(?:\/task\/\d+)?)\/(?:root(\/.*)|exe|map_files\/[^/]+)$/s.exec(path) ?? [];
  if (process === undefined) return { root: root ?? "/", path: root ? withoutPrefix(path, root) : path };
  const ownRoot = `${process}/root`;
  // The links of a process in a chroot all begin with that directory.
  const linked = (): string => withoutPrefix(readlinkSync(path).replace(/ \(deleted\)$/, ""), readlinkSync(ownRoot));
  return { root: root ?? ownRoot, path: rest ?? ifReadable(linked) ?? path };
}
