/** Gives processes their own links, for return probes that the kernel cannot keep to a scope in another way. */
import { errnoOf, HitctlError } from "../../../common/errors.ts";
import type { BpfMap, BpfObject } from "../../../sys/kernel/bpf.ts";
import { readStat } from "../../../sys/proc.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import { createMarks, markProcess } from "../attach/marks.ts";

interface Followed {
  pid: number;
  startTicks: number | undefined;
  /** How many of the programs it has links for. */
  programs: number;
  links: BpfObject[];
}

const isRunning = ({ pid, startTicks }: Followed): boolean => readStat(pid)?.startTicks === startTicks;

export class Followers {
  private followed: Followed[] = [];
  private map: BpfMap | undefined;

  constructor(private readonly attached: AttachedPrograms) {}

  marks(): BpfMap {
    return (this.map ??= this.attached.cleanup.own(createMarks("followed")));
  }

  /** False if the process runs on without its links. */
  follow(pid: number): boolean {
    const known = this.followed.find((one) => one.pid === pid && isRunning(one));
    const process = known ?? { pid, startTicks: readStat(pid)?.startTicks, programs: 0, links: [] };
    if (!known) this.followed.push(process);
    try {
      this.attached.follow(pid, process.programs, process.links);
      process.programs = this.attached.followerCount;
      markProcess(this.marks(), pid, 1);
      return true;
    } catch (error) {
      if (!(error instanceof HitctlError) && errnoOf(error) === undefined) throw error;
      return !isRunning(process);
    }
  }

  /** After more programs have been attached. */
  followAgain(): boolean {
    return this.followed.filter(isRunning).every(({ pid }) => this.follow(pid));
  }

  /** Closes the links of the processes that have ended. */
  sweep(): void {
    const ended = this.followed.filter((one) => !isRunning(one));
    this.followed = this.followed.filter((one) => !ended.includes(one));
    this.attached.unlink(ended.flatMap(({ links }) => links));
  }
}
