/** The kernel takes inherited events away from a process that gains privilege. This notices it. */
import type { Caveat } from "../../counting/caveats.ts";
import { Cleanup, closingOnFailure } from "../../common/cleanup.ts";
import { unlessErrno } from "../../common/errors.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { ExecLog, ExecRings, trackerAttributes } from "../../sys/perf/exec-log.ts";
import { Attachment } from "./attach.ts";
import type { PerfScope } from "./scope.ts";

export const isInherited = ({ kind }: PerfScope): boolean => kind === "command" || kind === "processes";

export function setuidCaveats({ released, releasedCount, hasGaps }: ExecLog): Caveat[] {
  const more = releasedCount > released.length ? ` and ${releasedCount - released.length} more` : "";
  if (releasedCount > 0) {
    const message = `the kernel stops measuring at a setuid or unreadable program: ${released.join(", ")}${more}`;
    return [{ code: "not_followed", message }];
  }
  const message = "the kernel stops measuring at a setuid program, and not every execve could be checked for one";
  return hasGaps ? [{ code: "skips_unknown", message }] : [];
}

/** It stays on while the counters are off, because a process that has lost its events never gets them back. */
export class SetuidWatch {
  private readonly cleanup = new Cleanup();
  private readonly log = new ExecLog();
  private rings: ExecRings | undefined;

  constructor(target: PerfScope) {
    const [tracker] = this.cleanup.own(new Attachment(target, [trackerAttributes], onlineCpus())).events;
    closingOnFailure(this, () => {
      // Counting goes on without it for a user who may lock no more memory.
      this.rings = unlessErrno(["EPERM", "ENOMEM"], () =>
        this.cleanup.own(new ExecRings(this.log, tracker?.handles ?? [])),
      );
      if (target.kind !== "command") tracker?.setEnabled(true);
    });
    this.log.hasGaps = !this.rings;
  }

  caveats(): Caveat[] {
    this.rings?.catchUp();
    return setuidCaveats(this.log);
  }

  close(): void {
    this.cleanup.close();
  }
}
