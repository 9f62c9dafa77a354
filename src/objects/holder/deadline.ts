import { HolderTimeout } from "../../common/errors.ts";
import { Deadline, type Overdue, type WaitLimits } from "../../sys/waiting/deadline.ts";

/** How long a command waits for the holder, by how much it needs it. */
const holderLimits = {
  /** A holder that works gets long, since the kernel takes minutes to attach or remove thousands of probes. */
  user: { stopped: 2000, asleep: 20_000, total: 600_000 },
  /** A listing or a scrape can show the other objects without the holder's. Prometheus waits 10 s for a scrape by default. */
  observer: { stopped: 2000, asleep: 5000, total: 5000 },
  /** An observer whose request has been taken up. Reading millions of cells is slow work. */
  reader: { stopped: 2000, asleep: 5000, total: 600_000 },
  /** A command that needs the holder only to tidy up after another command. */
  bystander: { stopped: 100, asleep: 500, total: 2000 },
} satisfies Record<string, WaitLimits>;

export type ClientRole = keyof typeof holderLimits;

function timeout(pid: number | undefined, { isStopped, seconds }: Overdue): HolderTimeout {
  const holder = pid ? `the holder (pid ${pid})` : "the holder";
  const ending = `kill -9${pid ? ` ${pid}` : ""} ends it, and its objects are then lost`;
  return isStopped
    ? new HolderTimeout("HOLDER_FAILED", `${holder} is stopped, and does not answer`, {
        hint: `continue it with kill -CONT ${pid}; ${ending}`,
      })
    : new HolderTimeout("HOLDER_FAILED", `${holder} has not answered in ${seconds} s`, {
        hint: `try again; ${ending}`,
      });
}

/** What `answer` settles with, or a HolderTimeout that names the holder. */
export const inTime = <T>(answer: Promise<T>, pid: number | undefined, role: ClientRole = "user"): Promise<T> =>
  new Deadline(pid, holderLimits[role]).race(answer, (overdue) => timeout(pid, overdue));
