/** Under `run`, a process that takes up code which is not ready for counting is stopped until it is. */
import { basename, resolve } from "node:path";
import { errnoOf, HitctlError } from "../../../common/errors.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { probesOf } from "../../../query/pairing.ts";
import { isNamesake } from "../../../symbols/library-name.ts";
import { fileUnused, otherCopy, probedCode, type FileDoubt, type ProbedCode } from "../../../symbols/probed-code.ts";
import { changedFileCaveats, probedFile } from "../../../symbols/probed-file.ts";
import { codeRunBy, identityAt, reach } from "../../../symbols/running-code.ts";
import { raiseSemaphores } from "../../../symbols/semaphores.ts";
import { resolveInFile } from "../../../symbols/user-probes.ts";
import type { UserProbe } from "../../../symbols/user-site.ts";
import { createRing, Ring, ringSizeFor } from "../../../sys/kernel/bpf-ring.ts";
import { procMatchesPids } from "../../../sys/proc.ts";
import { whileStopped, resume } from "../../../workload/hold.ts";
import type { WorkloadEnd } from "../../../workload/workload.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import type { ProgramRule } from "../code/rule.ts";
import { targetsOf, type FoundInFiles, type ProbedTarget } from "../probes/hook.ts";
import { filesOf, prepareRule, type PreparedRule } from "../probes/prepare.ts";
import { userProbesOf } from "../probes/resolve.ts";
import { isRewritten, notFollowed, readWatch, unraised } from "./doubts.ts";
import { FileWatch } from "./file-watch.ts";
import { createWatchMap, SeenFiles, Verdict } from "./seen-files.ts";
import { heldProcess } from "./hold-code.ts";

const RING_BYTES = 1 << 16;
const IDLE_MS = 60_000;

type Held = { key: Buffer; pid: number };

function decodeHeld(data: Buffer, at: number): Held {
  const { key, pid } = heldProcess.decode(data, at);
  return { key: Buffer.from(key), pid: Number(pid) };
}

export class CommandWatch {
  /** The rule as it was prepared for each file that came later. */
  readonly late: PreparedRule[] = [];
  private readonly watch: FileWatch;
  private readonly ring: Ring;
  private readonly probes: UserProbe[];
  private readonly doubts: FileDoubt[] = [];
  /** By a probe's text, why a file that came later could not be probed. */
  private readonly failures = new Map<string, unknown>();

  constructor(
    private readonly prepared: PreparedRule,
    private readonly attached: AttachedPrograms,
    private readonly rule: Omit<ProgramRule, "plan">,
  ) {
    const { cleanup } = attached;
    const ring = cleanup.own(createRing(ringSizeFor(RING_BYTES, heldProcess.size)));
    this.ring = new Ring(ring, heldProcess.size, cleanup);
    this.probes = userProbesOf(probesOf(prepared.query));
    this.watch = new FileWatch(prepared, attached, new SeenFiles((name) => cleanup.own(createWatchMap(name))));
    const before = attached.links.length;
    const onlyLoneChildren = this.probes.length < probesOf(prepared.query).length;
    this.watch.start(rule.scope, procMatchesPids() ? { ring, onlyLoneChildren } : undefined);
    const links = attached.links.slice(before);
    cleanup.defer(() => {
      // In any other order the kernel waits a tenth of a second: the one on exec goes first, the one on mmap last.
      const others = attached.links.filter((link) => !links.includes(link));
      attached.unlink([...links.slice(1), ...others, ...links.slice(0, 1)]);
      for (const { pid } of this.ring.peek(Infinity, decodeHeld)) if (pid > 0) resume(pid);
    });
  }

  /** Serves the stopped processes until `running` ends. Throws if a file that was waited for never came, though there was time. */
  async during(running: Promise<WorkloadEnd>): Promise<WorkloadEnd> {
    let isOver = false;
    const end = running.finally(() => (isOver = true));
    while (!isOver) {
      const [held] = this.ring.peek(1, decodeHeld);
      if (!held) await Promise.race([this.ring.waitForRecord(IDLE_MS), end]);
      else await this.serve(held);
    }
    if ((await end).timedOut) return end;
    const { codes, files } = this.watch;
    for (const { probe, error } of this.prepared.awaited) {
      const names = codes.find(({ text }) => text === probe.text)?.names ?? [];
      if (this.late.some(({ found }) => probe.text in found)) continue;
      if (this.failures.has(probe.text)) throw this.failures.get(probe.text);
      if (!files.files().some(({ path }) => isNamesake(names, basename(path)))) throw error;
    }
    return end;
  }

  private async serve({ key, pid }: Held): Promise<void> {
    const { watch, doubts } = this;
    const path = (): string => watch.files.files().find((file) => file.key.equals(key))?.path ?? "a probed file";
    const wasDecided = key.every((byte) => byte === 0) || watch.files.verdictOn(key) !== undefined;
    const prepare = async (): Promise<void> => {
      if (!wasDecided) await this.decide(key, pid, path());
      const verdict = key.every((byte) => byte === 0) ? Verdict.PER_PROCESS : (watch.files.verdictOn(key) ?? 0);
      const targets = watch.targets.get(key.toString("hex")) ?? [];
      if (verdict & Verdict.SEMAPHORES && !raiseSemaphores(pid, targets)) doubts.push(unraised(path()));
      if (verdict & Verdict.PER_PROCESS && !watch.followers.follow(pid)) doubts.push(notFollowed(path()));
      this.attached.shared.stacks?.loadWanted();
    };
    if (pid > 0 && !(await whileStopped(pid, prepare))) {
      const message = `process ${pid} was continued before its probes in ${path()} were ready`;
      doubts.push({ code: "not_placed", message, path: path() });
    }
    this.ring.consume(1);
    watch.followers.sweep();
  }

  /** A probe that gives a path means a new file at that path, but no other of the same name. */
  private means({ path }: UserProbe, key: Buffer): boolean {
    return !path.includes("/") || this.watch.keyOf(resolve(this.prepared.query.directory, path))?.equals(key) === true;
  }

  /** Probes a file that a stopped process has mapped, if that is what some of the probes mean. */
  private async decide(key: Buffer, pid: number, seenAs: string): Promise<void> {
    const { watch } = this;
    const name = basename(seenAs);
    const namesakes = watch.codes.filter(({ names }) => isNamesake(names, name));
    const mapped = codeRunBy([pid]).filter(({ path }) => basename(path) === name);
    const path = mapped
      .map((code) => reach(code)?.path)
      .find((one) => one !== undefined && watch.keyOf(one)?.equals(key));
    const probes = this.probes.filter(
      (probe) => namesakes.some(({ text }) => text === probe.text) && this.means(probe, key),
    );
    if (path !== undefined && !isRewritten(key, watch.codes)) await this.attachLate(probes, { key, pid, path, seenAs });
    if (watch.files.verdictOn(key) === undefined) watch.files.decide(key, namesakes.length > 0 ? Verdict.NAMESAKE : 0);
  }

  private async attachLate(
    probes: UserProbe[],
    { key, pid, path, seenAs }: Held & { path: string; seenAs: string },
  ): Promise<void> {
    const { watch, prepared } = this;
    const codeOf = ({ text }: UserProbe): ProbedCode => watch.codes.find((code) => code.text === text) as ProbedCode;
    /** The command is running by now, so a failure costs the result its exactness, and not the run. */
    const attempt = async (failing: UserProbe[], action: () => void | Promise<void>): Promise<void> => {
      try {
        await action();
      } catch (error) {
        if (!(error instanceof HitctlError) && errnoOf(error) === undefined) throw error;
        for (const probe of failing) {
          this.failures.set(probe.text, error);
          this.doubts.push(otherCopy(codeOf(probe), seenAs, `which cannot be probed: ${(error as Error).message}`));
        }
      }
    };
    const found: FoundInFiles = {};
    const lookup = { pid, cacheDirectory: prepared.query.cacheDirectory };
    for (const probe of probes) {
      await attempt(
        [probe],
        () => void (found[probe.text] = { ...resolveInFile(probe, path, lookup), file: probedFile(path) }),
      );
    }
    const resolved = probes.filter(({ text }) => text in found);
    if (resolved.length === 0) return;
    await attempt(resolved, async () => {
      const late = await prepareRule(prepared.query, false, found, { since: prepared.since, probes: resolved });
      this.attached.attachRule(late, this.rule);
      this.late.push(late);
      for (const probe of resolved) {
        const { names, exports, needed } = probedCode(probe, this.targetsOf(probe));
        watch.enrol(Object.assign(codeOf(probe), { names, exports, needed }), found[probe.text] as ProbedTarget, key);
      }
    });
    if (!watch.followers.followAgain()) this.doubts.push(notFollowed(seenAs));
  }

  private targetsOf({ text }: UserProbe): ProbedTarget[] {
    return [this.prepared, ...this.late].flatMap(({ found }) => targetsOf(found[text]));
  }

  caveats(): Caveat[] {
    const { watch, prepared } = this;
    const all = [prepared, ...this.late];
    const seen = watch.files.files();
    const ran = new Set(seen.flatMap(({ key }) => watch.targets.get(key.toString("hex")) ?? []));
    const isUncertain = seen.some(({ key }) => isRewritten(key, watch.codes));
    const unchecked = watch.caveats();
    const unused = this.probes.flatMap((probe): Caveat[] => {
      const targets = this.targetsOf(probe);
      if (isUncertain || unchecked.length > 0 || !targets[0] || targets.some((target) => ran.has(target))) return [];
      return [fileUnused(targets[0].path)];
    });
    // A file that was replaced matters only if the new one ran, which the watch has seen.
    const files = all.flatMap(filesOf).filter(({ path, identity }) => !watch.works || identityAt(path) === identity);
    const { caveats } = readWatch(watch.files, { codes: watch.codes, doubts: this.doubts });
    return [...caveats, ...changedFileCaveats(files), ...unchecked, ...unused];
  }
}
