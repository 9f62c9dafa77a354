/** Running the command as another user, while hitctl stays who it is. */
import { HitctlError } from "../common/errors.ts";
import { accessStep, Trampoline, type Step } from "../sys/child/trampoline.ts";
import { dropCapabilitiesStep } from "../sys/kernel/capabilities.ts";
import { waitFor } from "../sys/process.ts";
import { errnoText } from "./program.ts";

export interface Account {
  name: string;
  uid: number;
  gid: number;
  groups: number[];
  home: string;
}

const UNCHANGED = -1;

/**
 * The saved uid stays hitctl's until the execve, which overwrites it. So for as long as the child has a copy of hitctl's
 * memory, the user cannot attach to it or open it in /proc, whatever fs.suid_dumpable says.
 */
function changeSteps({ uid, gid, groups }: Account): Step[] {
  const capabilities = uid === 0 ? [] : [dropCapabilitiesStep()];
  if (uid === process.getuid?.() && uid === process.geteuid?.()) return capabilities;
  return [
    ["setgroups", groups.length, new Uint8Array(Uint32Array.from(groups).buffer)],
    ["setresgid", gid, gid, gid],
    ["setresuid", uid, uid, UNCHANGED],
    ...capabilities,
  ];
}

export class CommandUser {
  readonly variables: Record<string, string>;
  private changing: Step[] | undefined;

  constructor(readonly account: Account) {
    this.variables = { HOME: account.home, USER: account.name, LOGNAME: account.name };
  }

  /** The child must not go on if one of these fails. */
  get steps(): readonly Step[] {
    return (this.changing ??= changeSteps(this.account));
  }

  /** Throws unless a child can become the user. */
  check(): void {
    this.attempt([]);
  }

  /** Why access(2) fails for the user, as an errno name. */
  readonly denial = (path: Buffer, mode: number): string | undefined => {
    const step = accessStep(path, mode);
    const errno = this.attempt([step]).errnoOf(step);
    return errno === 0 ? undefined : errnoText(errno);
  };

  /** The error, if the child ended because it could not become the user. */
  failureOf(child: Trampoline): HitctlError | undefined {
    const failed = this.steps.find((step) => child.errnoOf(step) !== 0);
    if (!failed) return undefined;
    const subject = `cannot run the command as ${this.account.name}`;
    if (process.geteuid?.() !== 0) {
      return new HitctlError("PERMISSION_DENIED", `${subject}: only root can change to another user`, {
        hint: "run hitctl with sudo, or leave out --user",
      });
    }
    return new HitctlError(
      "PERMISSION_DENIED",
      `${subject}: ${failed[0]} fails with ${errnoText(child.errnoOf(failed))}`,
      {
        hint: "hitctl needs CAP_SETUID and CAP_SETGID, and in a user namespace the user's ids must be mapped",
      },
    );
  }

  /** Makes `steps` as the user, in a child that has ended by the time this returns. */
  private attempt(steps: readonly Step[]): Trampoline {
    const child = new Trampoline([...this.steps, ...steps], { awaitExec: true, dropping: this.steps });
    waitFor(child.pid, 0);
    const failure = this.failureOf(child);
    if (failure) throw failure;
    return child;
  }
}
