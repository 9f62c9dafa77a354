/** Proves that a rule's user probes are in the code that its scope runs. */
import { reportsChildReturn } from "../../../abi/ptrace.ts";
import { groupBy } from "../../../common/collections.ts";
import { closingAfter } from "../../../common/cleanup.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { probesOf } from "../../../query/pairing.ts";
import { ifReadable, InputFile } from "../../../symbols/input-file.ts";
import { stemOf } from "../../../symbols/library-name.ts";
import {
  judgeRunning,
  lacksBreakpoint,
  notPlaced,
  probedCode,
  type FileDoubt,
  type ProbedCode,
} from "../../../symbols/probed-code.ts";
import { codeRunBy, reach } from "../../../symbols/running-code.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { hidesKernel } from "../../../sys/kernel/lockdown.ts";
import { mapPrivately } from "../../../sys/kernel/bpf-links.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import type { ScopeMaps } from "../code/scope.ts";
import { kernelTypes } from "../kernel.ts";
import { isDisabled, targetsOf, type ProbedTarget } from "../probes/hook.ts";
import type { PreparedRule } from "../probes/prepare.ts";
import { userProbesOf } from "../probes/resolve.ts";
import { canBeJoined, notFollowed, unraised } from "./doubts.ts";
import { canReadFiles } from "./file-code.ts";
import { Followers } from "./followers.ts";
import { Verdict, type SeenFiles } from "./seen-files.ts";
import type { Holding } from "./hold-code.ts";
import { WatchCode, watchedCalls, type WatchSpec } from "./watch-code.ts";
import { placesBlindly } from "../probes/user-code.ts";

const hasShadowedSemaphores = ({ sites }: ProbedTarget): boolean =>
  sites.some(({ toSemaphore }) => toSemaphore !== undefined);

export class FileWatch {
  readonly codes: ProbedCode[];
  /** The probed files that each key stands for. */
  readonly targets = new Map<string, ProbedTarget[]>();
  readonly followers: Followers;
  /** Whether this kernel lets the programs see what they need. */
  readonly works: boolean;
  /** No program maps a file this far in, and no other watch asks with the same offset. */
  private readonly askingOffset = BigInt(2 ** 29 + Math.floor(Math.random() * 2 ** 29)) << 32n;

  /** The rule's programs must be attached already. */
  constructor(
    readonly prepared: PreparedRule,
    readonly attached: AttachedPrograms,
    readonly files: SeenFiles,
  ) {
    const { query, found } = prepared;
    this.codes = userProbesOf(probesOf(query)).map((probe) => probedCode(probe, targetsOf(found[probe.text])));
    this.followers = new Followers(attached);
    this.works = canReadFiles(attached.kernel) && !hidesKernel();
  }

  private get allTargets(): ProbedTarget[] {
    return Object.values(this.prepared.found).flatMap(targetsOf);
  }

  start(scope: ScopeMaps, holding?: Holding): void {
    if (!this.works) return;
    const { files, codes, askingOffset, attached, prepared } = this;
    const mayFollow =
      attached.followerCount > 0 ||
      (holding && probesOf(prepared.query).some(({ kind }) => kind === "uretprobe") && placesBlindly());
    const spec = {
      ...{ files, scope, askingOffset, holding },
      stems: [...new Set(codes.flatMap(({ names }) => names.map(stemOf)))],
      notesUnrelated: prepared.awaited.length > 0 || codes.some(({ exports }) => exports.length > 0),
      followed: mayFollow ? this.followers.marks() : undefined,
    };
    attached.attachTyped(
      "sys_exit",
      "mmap",
      (environment) => new WatchCode(spec, environment).atSyscallExit(),
      () => watchedCalls(spec),
    );
    attached.attachTyped("sched_process_exec", "program", (environment) => new WatchCode(spec, environment).atExec());
    if (spec.followed && !reportsChildReturn) this.watchNewThreads(spec, spec.followed);
    for (const code of codes) for (const target of targetsOf(prepared.found[code.text])) this.enrol(code, target);
    files.forget(files.files());
  }

  private watchNewThreads(spec: WatchSpec, followed: BpfMap): void {
    // Only a new thread calls this, with interrupts on, just before it goes to user space.
    const btfId = isDisabled("fentry") ? undefined : kernelTypes().functionId("calculate_sigpending");
    if (
      btfId !== undefined &&
      this.attached.tryFentry(btfId, "child", (code) => new WatchCode(spec, code).atFirstRun(followed))
    )
      return;
    this.attached.attachTyped("sched_process_fork", "forked", (code) => new WatchCode(spec, code).atFork(followed));
  }

  /** The kernel's own name for the file at `path`, which tells an overlay's layers apart as stat does not. */
  keyOf(path: string): Buffer | undefined {
    return ifReadable(() => {
      closingAfter(new InputFile(path), ({ fd }) => mapPrivately(fd, 1n, this.askingOffset).close());
      return Buffer.from(this.files.status().answer);
    });
  }

  /** Tells the programs that a file has its probes. */
  enrol(code: ProbedCode, target: ProbedTarget, key = this.keyOf(target.path)): void {
    if (!key) return;
    code.files.push(key.toString("hex"));
    const same = [...(this.targets.get(key.toString("hex")) ?? []), target];
    this.targets.set(key.toString("hex"), same);
    const semaphores = same.some(hasShadowedSemaphores) ? Verdict.SEMAPHORES : 0;
    const perProcess = this.attached.follows(target.file.identity) ? Verdict.PER_PROCESS : 0;
    this.files.decide(key, Verdict.PROBED | semaphores | perProcess);
  }

  /** What holds for every result, because the programs cannot see it. */
  caveats(): Caveat[] {
    const unchecked = (message: string): Caveat => ({ code: "files_unchecked", message });
    if (this.works) {
      const loaders = this.codes.filter(({ names }) => names.some((name) => name.startsWith("ld-")));
      const visitors =
        "a process that joins the target without an exec is checked for other copies of the probed code only if it is still there at a read";
      return [
        ...loaders.map(
          ({ text }) => `the kernel maps the dynamic loader itself, so ${text} may miss another copy unseen`,
        ),
        ...(canBeJoined(this.prepared.query.scope) ? [visitors] : []),
      ].map(unchecked);
    }
    const unready = this.allTargets.flatMap((target) => [
      ...(hasShadowedSemaphores(target) ? [unraised(target.path)] : []),
      ...(this.attached.follows(target.file.identity) ? [notFollowed(target.path)] : []),
    ]);
    const blind = unchecked(
      "this kernel does not show which files the scope runs, so another copy of the probed code would go unseen",
    );
    return [blind, ...unready.map(({ code, message }) => ({ code, message }))];
  }

  /** Looks at the processes that run already, and gives those that need them their own links. */
  survey(pids: readonly number[]): FileDoubt[] {
    const targets = groupBy(this.allTargets, ({ file }) => file.identity);
    const running = codeRunBy(pids);
    const identities = new Map<string, string | undefined>();
    const leftOut = new Set(this.attached.leftOut);
    const unplaced = running.flatMap((code) => {
      const name = `${code.device} ${code.inode}`;
      if (!identities.has(name)) identities.set(name, reach(code)?.identity);
      const identity = identities.get(name) ?? "";
      if (this.attached.follows(identity) && !this.followers.follow(code.pid)) return [notFollowed(code.path)];
      const lacks = ({ path, sites }: ProbedTarget): boolean =>
        sites
          .filter((site) => !leftOut.has(site.name))
          .slice(0, 1)
          .some(({ offset }) => lacksBreakpoint(code, path, offset));
      const why = "it mapped the file shared or writable, or before an overlay copied it up";
      return targets.get(identity)?.some(lacks) ? [notPlaced(code.path, why)] : [];
    });
    return [...unplaced, ...judgeRunning(this.codes, running)];
  }
}
