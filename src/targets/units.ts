/** systemd's units, found by their cgroups and their files, with no call to systemd. */
import { readdirSync, readFileSync, realpathSync } from "node:fs";
import { basename, join } from "node:path";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import { listOf } from "../common/text.ts";
import { cgroupRoot, cgroupsBelow, isPopulated } from "../sys/kernel/cgroups.ts";

/** The kinds of unit that have a cgroup. */
const UNIT_KIND = /\.(?:service|scope|slice|socket|mount|swap)$/;

/** The unit that a cgroup's name stands for, if it is of that form. */
export const unitNamedBy = (cgroup: string): string | undefined =>
  UNIT_KIND.test(basename(cgroup)) ? basename(cgroup).replace(/^_/, "") : undefined;

/** The hint for what needs the cgroup of a unit that is not active. */
export const startFirst = (unit: string): string =>
  `start it first (at boot: Wants=${unit} and After=${unit}, by systemctl edit hitctl-apply)`;

/** In the order that systemd prefers them. */
const unitDirectories = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"]
  .map((top) => `${top}/systemd/system`)
  .concat(["generator.early", "generator", "generator.late"].map((name) => `/run/systemd/${name}`));

const isSlice = (name: string): boolean => name.endsWith(".slice");

/** systemd puts an underscore before a name that could be taken for one of the kernel's files. */
export const cgroupNameOf = (unit: string): string =>
  /^(?:[_.]|cgroup\.|(?:cpu|cpuacct|cpuset|io|blkio|memory|devices|pids)\.[a-z]+$)/.test(unit) ? `_${unit}` : unit;

/** A unit of the system has only slices above it. One of that name in a container or a user's session is another. */
export function isInUnit(path: string, unit: string): boolean {
  const names = path.split("/").slice(1);
  const depth = names.indexOf(cgroupNameOf(unit));
  return depth >= 0 && names.slice(0, depth).every(isSlice);
}

function unitCgroups(): string[] {
  const root = cgroupRoot();
  return root === undefined ? [] : cgroupsBelow(root, isSlice);
}

/** The unit's cgroup, which it has only while it is active. */
export function unitDirectory(unit: string): string | undefined {
  const named = unitCgroups().filter((directory) => basename(directory) === cgroupNameOf(unit));
  return named.find(isPopulated) ?? named[0];
}

const runningUnits = (): string[] =>
  unitCgroups().flatMap((directory) => {
    const unit = unitNamedBy(directory);
    return unit !== undefined && isPopulated(directory) ? unit : [];
  });

const unitFiles = (): string[] =>
  unitDirectories.flatMap((directory) =>
    (unlessErrno(["ENOENT", "EACCES"], () => readdirSync(directory)) ?? []).map((name) => join(directory, name)),
  );

/** Those of `units` that `wanted` may be a slip for. What they all end in says nothing of that. */
function nearUnits(wanted: string, units: readonly string[]): string[] {
  const byStem = new Map(
    units.filter((unit) => UNIT_KIND.test(unit)).map((unit) => [unit.replace(UNIT_KIND, ""), unit]),
  );
  return nearNames(wanted.replace(UNIT_KIND, ""), byStem.keys()).flatMap((stem) => byStem.get(stem) ?? []);
}

export const runningUnitsLike = (unit: string): string[] => nearUnits(unit, runningUnits());

/** An alias, such as sshd.service, is a link to the file of the unit's own name. A masked unit's leads to /dev/null. */
function ownName(unit: string, file: string): string {
  const own = basename(unlessErrno(["ENOENT", "EACCES", "ELOOP"], () => realpathSync(file)) ?? file);
  return UNIT_KIND.test(own) ? own.replace("@.", /@.*\./.exec(unit)?.[0] ?? "@.") : unit;
}

function settingIn(file: string | undefined, name: string): string[] {
  const text = (file && unlessErrno(["ENOENT", "EACCES", "ELOOP"], () => readFileSync(file, "utf8"))) ?? "";
  return [...text.matchAll(new RegExp(`^${name}=(.*)$`, "gm"))].flatMap(([, value = ""]) => value.trim().split(/\s+/));
}

/** A service such as Debian's postgresql only starts and stops the instances of its template, which have a slice of their own. */
function sliceOfInstances(name: string, fileOf: (unit: string) => string | undefined): string | undefined {
  const [service, template] = [`${name}.service`, fileOf(`${name}@.service`)];
  if (!settingIn(template, "PartOf").includes(service) || !settingIn(fileOf(service), "Type").includes("oneshot"))
    return undefined;
  const own = `system-${name.replaceAll("-", "\\x2d")}.slice`;
  return settingIn(template, "Slice").every((slice) => slice === own) ? own : undefined;
}

/** The name that the unit's cgroup has, or will have once it starts. */
export function resolveUnit(given: string): string {
  const unit = UNIT_KIND.test(given) ? given : `${given}.service`;
  if (unitDirectory(unit) !== undefined) return unit;
  if (/\.(?:target|timer|path|device|automount)$/.test(given) || unit.includes("@.")) {
    throw new HitctlError("NO_SUCH_TARGET", `a unit such as ${given} never has processes`, {
      hint: `${didYouMean(runningUnitsLike(given.replace(/\.\w+$/, "")))}name a service, a scope or a slice`,
    });
  }
  const files = unitFiles();
  const fileOf = (name: string): string | undefined => files.find((file) => basename(file) === name);
  const file = fileOf(unit) ?? fileOf(unit.replace(/@.*\./, "@."));
  if (file !== undefined) return sliceOfInstances(given, fileOf) ?? ownName(unit, file);

  const root = cgroupRoot() ?? "";
  const [elsewhere] = cgroupsBelow(root).filter((directory) => basename(directory) === cgroupNameOf(unit));
  if (elsewhere !== undefined) {
    throw new HitctlError("NO_SUCH_TARGET", `${unit} is a unit of a user or a container, and not of the system`, {
      hint: `give --cgroup ${elsewhere}`,
    });
  }
  const installed = files.map((one) => basename(one));
  // systemd-run makes units that have no file, so a full name that is no slip for another is taken at its word.
  const isSlip = nearUnits(unit, installed).some((name) => Math.abs(name.length - unit.length) <= 1);
  if (unit === given && !isSlip) return unit;
  const running = runningUnits().filter((name) => !isSlice(name));
  const candidates = running.length > 0 ? `those that run are ${listOf(running, 8)}` : "none runs";
  throw new HitctlError("NO_SUCH_TARGET", `there is no unit ${unit}`, {
    hint: `${didYouMean(nearUnits(unit, [...installed, ...running]))}${candidates}`,
  });
}
