/** The flags that say whom a command is about. */
import { resolve } from "node:path";
import type { Option } from "commander";
import { HitctlError } from "../../common/errors.ts";
import { membersGiven, type Scope } from "../../query/scope.ts";
import { parseComm, parseContainer, parsePids, parseUnit, parseUser, pidScope } from "../../targets/syntax.ts";
import { durationOption, flag, listOption, pathOption, valueOption, type OptionsOf } from "./options.ts";

const TARGETS = "Targets, of which all that are given must hold:";

const inGroup = <Flags extends readonly Option[]>(flags: Flags): Flags => {
  for (const option of flags) option.helpGroup(TARGETS);
  return flags;
};

export const scopeOptions = () =>
  inGroup([
    listOption<"--pid <pids>", number>(
      "--pid <pids>",
      "these processes, and the children that they start from now on",
      parsePids,
    ),
    listOption<"--tree <pids>", number>("--tree <pids>", "these processes and all their descendants", parsePids),
    valueOption("--comm <glob>", "the processes of this name, now or later", parseComm),
    valueOption("--unit <unit>", "this systemd unit, across its restarts", parseUnit),
    valueOption("--container <id>", "the container whose id starts like this", parseContainer),
    pathOption("--cgroup <path>", "this cgroup and those below it"),
    valueOption("--uid <user>", "the processes of this user, by number or name", parseUser),
  ] as const);

export type ScopeOptions = OptionsOf<typeof scopeOptions>;

export async function scopeOf({ pid, tree, comm, unit, container, cgroup, uid }: ScopeOptions): Promise<Scope> {
  const user = typeof uid === "string" ? (await import("../../targets/users.ts")).userId(uid) : uid;
  return { ...pidScope(pid, tree), comm, unit, container, cgroup: cgroup && resolve(cgroup), uid: user };
}

/** For a command that looks at a target once. */
export const lookOptions = (wholeSystem = "every process") =>
  [
    ...scopeOptions(),
    ...inGroup([flag("-a, --whole-system", wholeSystem)] as const),
    durationOption("--duration <time>", "end after this long, such as 10s"),
  ] as const;

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

export const targetFlagIn = (options: ScopeOptions): string | undefined =>
  membersGiven(options as Scope).map((name) => `--${name}`)[0];

/** Refuses the flags that only a look at running processes takes, of which `another` may be one. */
export function refuseTarget(options: ScopeOptions & { duration?: number }, another?: string): void {
  const given = targetFlagIn(options) ?? another;
  if (given) throw usage(`${given} cannot go with a command`, "drop one of them; --duration sets how long to look");
  if (options.duration === undefined) return;
  throw usage("--duration cannot go with a command", "drop one of them, or run the command under timeout(1)");
}

/** The scope of a look, which is empty only with -a. `alternative` is what else the command would take. */
export async function requiredScope(
  options: ScopeOptions & { wholeSystem?: boolean; waitTree?: boolean },
  alternative = "",
): Promise<Scope> {
  if (options.waitTree) throw usage("--wait-tree needs a command", "drop it; --tree covers a process's descendants");
  const given = targetFlagIn(options);
  if (given && options.wholeSystem) throw usage(`${given} contradicts -a`, "give one of them");
  if (given || options.wholeSystem) return scopeOf(options);
  const targets = "--tree, --pid, --comm, --unit, --container, --cgroup or --uid";
  throw usage("no target is given", `give ${targets}, or -a for the whole system${alternative}`);
}
