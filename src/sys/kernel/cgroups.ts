/** The hierarchy of cgroup version 2. A path is spelled as in /proc/PID/cgroup; a directory is in a mount. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { unlessErrno } from "../../common/errors.ts";
import { readProc } from "../proc.ts";

/** A cgroup may be removed at any time. */
const ifThere = <T>(read: () => T): T | undefined => unlessErrno(["ENOENT", "ENOTDIR", "ENODEV", "EACCES"], read);

let mounts: { root: string; point: string }[] | undefined;

/** Those that show the most of the hierarchy come first. */
function cgroupMounts(): NonNullable<typeof mounts> {
  const unescaped = (path: string): string =>
    path.replace(/\\(\d{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  return (mounts ??= (readProc("self/mountinfo", "utf8") ?? "")
    .split("\n")
    .filter((line) => line.includes(" - cgroup2 "))
    .map((line) => {
      const [, , , root = "", point = ""] = line.split(" ").map(unescaped);
      return { root: root.replace(/\/$/, ""), point };
    })
    .sort((a, b) => a.root.length - b.root.length));
}

export const cgroupRoot = (): string | undefined => cgroupMounts()[0]?.point;

/** The path of a process's or thread's cgroup. */
export const cgroupOf = (pid: number, encoding: "latin1" | "utf8" = "utf8"): string | undefined =>
  /^0::(.*)$/m.exec(readProc(`${pid}/cgroup`, encoding) ?? "")?.[1];

/** A cgroup's id is the inode number of its directory. */
export const cgroupIdAt = (directory: string | Buffer): bigint | undefined =>
  ifThere(() => statSync(directory, { bigint: true }).ino);

/** The mount that shows a process's cgroup, and as latin1 the cgroup's path below that. */
export function cgroupPlaceOf(pid: number): { point: string; path: string } | undefined {
  const path = cgroupOf(pid, "latin1");
  const mount = cgroupMounts().find(({ root }) => `${path}/`.startsWith(`${root}/`));
  return path === undefined || !mount ? undefined : { point: mount.point, path: path.slice(mount.root.length) || "/" };
}

export function cgroupIdOf(pid: number): bigint | undefined {
  const place = cgroupPlaceOf(pid);
  return place && cgroupIdAt(Buffer.concat([Buffer.from(place.point), Buffer.from(place.path, "latin1")]));
}

/** The path of the cgroup at `directory`, with no slash at its end. */
export function cgroupPathAt(directory: string): string {
  const { dev } = statSync(directory);
  let mount = directory;
  while (mount !== "/" && statSync(dirname(mount)).dev === dev) mount = dirname(mount);
  return directory.slice(mount.length).replace(/\/$/, "");
}

/** The directories of the cgroups below one, looking into those whose names `enters` accepts. */
export function cgroupsBelow(directory: string, enters: (name: string) => boolean = () => true): string[] {
  const entries = ifThere(() => readdirSync(directory, { withFileTypes: true })) ?? [];
  return entries
    .filter((entry) => entry.isDirectory())
    .flatMap(({ name }) => [
      join(directory, name),
      ...(enters(name) ? cgroupsBelow(join(directory, name), enters) : []),
    ]);
}

const readIn = (directory: string, file: string): string =>
  ifThere(() => readFileSync(join(directory, file), "latin1")) ?? "";

/** Whether a process runs in the cgroup or below it. */
export const isPopulated = (directory: string): boolean => /^populated 1$/m.test(readIn(directory, "cgroup.events"));

/** The processes in the cgroup and below it. A threaded cgroup refuses to list any, and its parent lists them. */
export const pidsInCgroup = (directory: string): number[] =>
  [directory, ...cgroupsBelow(directory)]
    .flatMap((one) => (unlessErrno(["ENOTSUP"], () => readIn(one, "cgroup.procs")) ?? "").split("\n"))
    .map(Number)
    .filter(Boolean);
