/** Under `run`, a process that takes up code which is not ready for counting is stopped until it is. */
import { basename, resolve } from "node:path";
import { HitctlError } from "../../../common/errors.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { isNamesake } from "../../../symbols/library-name.ts";
import { otherCopy, probedCode, type FileDoubt, type ProbedCode } from "../../../symbols/probed-code.ts";
import { changedFileCaveats, probedFile } from "../../../symbols/probed-file.ts";
import { codeRunBy, identityAt, reach } from "../../../symbols/running-code.ts";
import { raiseSemaphores } from "../../../symbols/semaphores.ts";
import { resolveInFile } from "../../../symbols/user-probes.ts";
import type { UserProbe } from "../../../symbols/user-site.ts";
import { createRing, Ring, ringSizeFor } from "../../../sys/kernel/bpf-ring.ts";
import { procMatchesPids } from "../../../sys/proc.ts";
import { whileStopped, resume } from "../../../workload/hold.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import type { ProgramRule } from "../code/program.ts";
import { targetsOf, type FoundInFiles, type ProbedTarget } from "../probes/hook.ts";
import { filesOf, prepareRule, type PreparedRule } from "../probes/prepare.ts";
import { userProbesOf } from "../probes/resolve.ts";
import { notFollowed, readWatch, unraised } from "./doubts.ts";
import { FileWatch } from "./file-watch.ts";
import { createWatchMap, SeenFiles, Verdict } from "./seen-files.ts";
import { heldProcess } from "./watch-code.ts";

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
    this.probes = userProbesOf(prepared.query.probes);
    this.watch = new FileWatch(prepared, attached, new SeenFiles((name) => cleanup.own(createWatchMap(name))));
    const before = attached.links.length;
    const onlyLoneChildren = this.probes.length < prepared.query.probes.length;
    this.watch.start(rule.scope, procMatchesPids() ? { ring, onlyLoneChildren } : undefined);
    const links = attached.links.slice(before);
    cleanup.defer(() => {
      // In any other order the kernel waits a tenth of a second: the one on exec goes first, the one on mmap last.
      const others = attached.links.filter((link) => !links.includes(link));
      attached.unlink([...links.slice(1), ...others, ...links.slice(0, 1)]);
      for (const { pid } of this.ring.peek(Infinity, decodeHeld)) if (pid > 0) resume(pid);
    });
  }

  /** Serves the stopped processes until `running` ends. Throws if a file that was waited for never came. */
  async during<T>(running: Promise<T>): Promise<T> {
    let isOver = false;
    const end = running.finally(() => (isOver = true));
    while (!isOver) {
      const [held] = this.ring.peek(1, decodeHeld);
      if (!held) await Promise.race([this.ring.waitForRecord(IDLE_MS), end]);
      else await this.serve(held);
    }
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

  private async decide(key: Buffer, pid: number, seenAs: string): Promise<void> {
    const { watch, prepared } = this;
    const { codes, files } = watch;
    const name = basename(seenAs);
    const mapped = codeRunBy([pid]).filter(({ path }) => basename(path) === name);
    const path = mapped
      .map((code) => reach(code)?.path)
      .find((one) => one !== undefined && watch.keyOf(one)?.equals(key));
    // A file that has been written to is still the inode that has the probes.
    const isRewritten = [...watch.targets.keys()].some((known) => known.startsWith(key.toString("hex", 0, 8)));
    const found: FoundInFiles = {};
    for (const [i, probe] of this.probes.entries()) {
      const code = codes[i] as ProbedCode;
      if (!isNamesake(code.names, name)) continue;
      if (path === undefined || isRewritten || !this.means(probe, key)) {
        this.doubts.push(otherCopy(code, seenAs));
        continue;
      }
      try {
        found[probe.text] = {
          ...resolveInFile(probe, path, { pid, cacheDirectory: prepared.query.cacheDirectory }),
          file: probedFile(path),
        };
      } catch (error) {
        if (!(error instanceof HitctlError)) throw error;
        this.failures.set(probe.text, error);
        this.doubts.push(otherCopy(code, seenAs, `which cannot be probed: ${error.message}`));
      }
    }
    const probes = this.probes.filter(({ text }) => text in found);
    if (probes.length === 0)
      return files.decide(key, codes.some(({ names }) => isNamesake(names, name)) ? Verdict.NAMESAKE : 0);
    const late = await prepareRule({ ...prepared.query, probes }, false, found);
    this.attached.attachRule(late, this.rule);
    this.late.push(late);
    for (const target of Object.values(found)) watch.enrol(target, key);
    if (!watch.followers.followAgain()) this.doubts.push(notFollowed(seenAs));
  }

  caveats(): Caveat[] {
    const { watch, prepared } = this;
    const all = [prepared, ...this.late];
    const targetsOfProbe = (text: string): ProbedTarget[] => all.flatMap(({ found }) => targetsOf(found[text]));
    const codes = this.probes.map((probe) => probedCode(probe, targetsOfProbe(probe.text)));
    const ran = new Set(watch.files.files().flatMap(({ key }) => watch.targets.get(key.toString("hex")) ?? []));
    const unchecked = watch.caveats();
    const unused = this.probes.flatMap(({ text }): Caveat[] => {
      const targets = targetsOfProbe(text);
      if (unchecked.length > 0 || !targets[0] || targets.some((target) => ran.has(target))) return [];
      return [{ code: "file_unused", message: `the command never ran ${targets[0].path}` }];
    });
    // A file that was replaced matters only if the new one ran, which the watch has seen.
    const files = all.flatMap(filesOf).filter(({ path, identity }) => !watch.works || identityAt(path) === identity);
    const { caveats } = readWatch(watch.files, { codes, doubts: this.doubts });
    return [...caveats, ...changedFileCaveats(files), ...unchecked, ...unused];
  }
}
