import { readdirSync } from "node:fs";
import { type Caveat, distinctCaveats } from "../../../counting/caveats.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { errnoOf, HitctlError } from "../../../common/errors.ts";
import { announceOnce } from "../../../common/announce.ts";
import { listOf, plural } from "../../../common/text.ts";
import { isNarrow } from "../code/scope.ts";
import type { BpfObject, ProgramKind } from "../../../sys/kernel/bpf.ts";
import { hidesKernel } from "../../../sys/kernel/lockdown.ts";
import type { SharedMaps } from "../code/program.ts";
import type { ProgramRule } from "../code/rule.ts";
import { fentryForbidden, kprobesForbidden } from "../failures.ts";
import type { Kernel, TypedTracepoint } from "../kernel.ts";
import { linkProgram, linksNeeded, linkUserCode, programKindOf, typedProgramKind } from "./links.ts";
import { loadGenerated, generatorsOf, type ProgramGenerator, type HookProgram } from "./load.ts";
import type { HookPlan } from "../probes/hook-plan.ts";
import { Labels } from "../maps/rows.ts";
import { goesFirst, StartTables } from "./start-tables.ts";
import { swapsBlindly, type Hook, type HookOf } from "../probes/hook.ts";
import { unreportedSkips } from "./skips.ts";
import { replan, type PreparedRule } from "../probes/prepare.ts";
import { openFileLimit } from "../../../sys/process.ts";
import { linkDirectly } from "../../../sys/kernel/bpf-links.ts";
import { createSavedCalls, defersCalls, needsSavedCalls } from "../code/syscall-frame.ts";

/** The kernel takes tens of milliseconds to remove each link that has a perf event. */
const MAX_LINKS = 4096;
/** Descriptors kept free for maps, companion programs and the workload's start. */
const SPARE_DESCRIPTORS = 32;

/** How a kernel says that it lacks a way of attaching. */
const FALLBACK_ERRNOS = ["ENOENT", "EINVAL", "EOPNOTSUPP", "ENOTSUPP", "E2BIG", "EBUSY", "ESRCH", "EACCES", "ENODEV"];

/** Refuses up front what would fail halfway. Each hook takes a descriptor for its program and one for each link. */
export function ensureRoomFor(hooks: readonly Hook[]): void {
  const links = hooks.reduce((count, hook) => count + linksNeeded(hook), 0);
  if (links <= 2) return;
  const descriptors = Number(openFileLimit().rlim_cur);
  const free = descriptors - readdirSync("/proc/self/fd").length - SPARE_DESCRIPTORS;
  const fitting = Math.max(0, Math.floor((free * links) / (links + hooks.length)));
  if (links <= Math.min(fitting, MAX_LINKS)) return;
  const byDescriptors = fitting < MAX_LINKS;
  const room = byDescriptors
    ? `${fitting} fit under the limit of ${descriptors} open files`
    : `the limit is ${MAX_LINKS}`;
  throw new HitctlError("LIMIT_EXCEEDED", `${links} probes need a link each on this kernel, and ${room}`, {
    hint: byDescriptors ? "use a narrower glob, or raise the limit with ulimit -n" : "use a narrower glob",
  });
}

/** Says, before the kernel's return probe is attached, whom it may harm. */
export function warnOfSwaps(hook: Hook, keptToScope: boolean): void {
  if (hook.kind !== "uprobe" || !hook.returns) return;
  const names = listOf(hook.sites.map(({ event }) => event.shortName));
  announceOnce(
    `${names} in ${hook.file.path} can leave by a jump that cannot be followed, so the kernel's return probe swaps ` +
      "the return address; an exception or a switch of stacks during such a call can end " +
      (keptToScope ? "a process in the scope" : "any process that runs this file"),
  );
}

/** Puts a program behind the dispatcher of that tracepoint. False if it needs a link of its own. */
export type Dispatch = (program: ProgramGenerator, tracepoint: TypedTracepoint) => boolean;

/** Attached programs. They stay attached until `cleanup` closes them, or beyond that if they have been pinned. */
export class AttachedPrograms {
  readonly programs: BpfObject[] = [];
  readonly links: BpfObject[] = [];
  private readonly hooks: Hook[] = [];
  /** Programs that are linked to each process that `follow` is given, and to no other. */
  private readonly followers: { program: BpfObject; hook: HookOf<"uprobe"> }[] = [];
  private readonly startTables = new StartTables(this);
  readonly leftOut: string[] = [];

  constructor(
    readonly kernel: Kernel,
    readonly shared: SharedMaps,
    readonly cleanup: Cleanup,
    private readonly dispatch?: Dispatch,
  ) {
    cleanup.defer(() => this.links.forEach((link) => link.close()));
  }

  attach({ hook, ...generator }: HookProgram, perProcess = false): void {
    if (hook.kind === "syscall" && this.dispatch?.(generator, `sys_${hook.phase}`)) return;
    const program = this.cleanup.own(loadGenerated(generator, programKindOf(hook, this.kernel), this.kernel));
    const before = this.links.length;
    try {
      if (perProcess && hook.kind === "uprobe") this.followers.push({ program, hook });
      else linkProgram(program, hook, this);
    } catch (error) {
      for (const object of [...this.links.splice(before), program]) object.close();
      throw error;
    }
    this.programs.push(program);
    this.hooks.push(hook);
  }

  get followerCount(): number {
    return this.followers.length;
  }

  /** Whether some probes of that file go only into the processes that `follow` is given. */
  follows(fileIdentity: string): boolean {
    return this.followers.some(({ hook }) => hook.file.identity === fileIdentity);
  }

  /** Links such programs, from the `first` on, to one process. The links are also added to `own`. */
  follow(pid: number, first: number, own: BpfObject[]): void {
    const before = this.links.length;
    try {
      for (const { program, hook } of this.followers.slice(first)) linkUserCode(program, hook, this, pid);
    } finally {
      own.push(...this.links.slice(before));
    }
  }

  unlink(links: readonly BpfObject[]): void {
    for (const link of links) this.links.splice(this.links.indexOf(link), 1)[0]?.close();
  }

  attachTyped(
    tracepoint: TypedTracepoint,
    name: string,
    generate: ProgramGenerator["generate"],
    interest?: ProgramGenerator["interest"],
  ): void {
    if (this.dispatch?.({ name, generate, interest }, tracepoint)) return;
    this.links.push(linkDirectly(this.load({ name, generate }, typedProgramKind(tracepoint, this.kernel))));
  }

  attachRaw(tracepoint: string, name: string, generate: ProgramGenerator["generate"]): void {
    this.links.push(linkDirectly(this.load({ name, generate }, { type: "RAW_TRACEPOINT" }), tracepoint));
  }

  /** False if this kernel does not take such a program. */
  tryFentry(btfId: number, name: string, generate: ProgramGenerator["generate"]): boolean {
    try {
      const program = this.load({ name, generate }, { type: "TRACING", attachType: "TRACE_FENTRY", btfId });
      this.links.push(linkDirectly(program));
      return true;
    } catch (error) {
      if (!["EPERM", ...FALLBACK_ERRNOS].includes(errnoOf(error) ?? "")) throw error;
      return false;
    }
  }

  private load(generator: ProgramGenerator, kind: ProgramKind): BpfObject {
    const program = this.cleanup.own(loadGenerated(generator, kind, this.kernel));
    this.programs.push(program);
    return program;
  }

  /** Gives one rule programs of its own on all its hooks. */
  attachRule(prepared: PreparedRule, rule: Omit<ProgramRule, "plan">): void {
    const { plans, starts } = prepared;
    ensureRoomFor([...plans, ...starts].map(({ hook }) => hook));
    const keep = (plan: HookPlan): void => this.attachPlan(plan, rule, true, prepared);
    starts.filter(goesFirst).forEach(keep);
    for (const plan of plans) this.attachPlan(plan, rule, false, prepared);
    starts.filter((plan) => !goesFirst(plan)).forEach(keep);
  }

  private attachPlan(plan: HookPlan, rule: Omit<ProgramRule, "plan">, keeps: boolean, prepared: PreparedRule): void {
    const { hook, pairing } = plan;
    const starts = pairing && { pairing, table: this.startTables.of(plan, pairing), keeps };
    const rules = [{ ...rule, plan, starts }];
    // A hit that is timed cannot wait for its strings.
    const savesCalls = needsSavedCalls(hook, rules) && !(pairing && defersCalls(hook));
    const calls = savesCalls ? this.cleanup.own(createSavedCalls(hook)) : undefined;
    const spec = { ...this.shared, hook, rules, calls, labels: keeps ? new Labels() : this.shared.labels };
    const perProcess = swapsBlindly(hook) && isNarrow(rule.scope);
    warnOfSwaps(hook, isNarrow(rule.scope));
    try {
      for (const program of generatorsOf(spec)) this.attach(program, perProcess);
    } catch (error) {
      if (hook.kind === "fentry" && errnoOf(error) === "EPERM") throw fentryForbidden(hook.event.name, error);
      if (hook.kind === "kprobe" && errnoOf(error) === "EPERM" && hidesKernel()) throw kprobesForbidden(error);
      if (!hook.fallback || !FALLBACK_ERRNOS.includes(errnoOf(error) ?? "")) throw error;
      const other = hook.fallback();
      ensureRoomFor([other]);
      this.attachPlan(replan(prepared, plan, other, keeps), rule, keeps, prepared);
    }
  }

  /** The caveats of every result from these programs. */
  caveats(): Caveat[] {
    const caveats = distinctCaveats(unreportedSkips(this.hooks, this.kernel));
    const leftOut = [...new Set(this.leftOut)];
    if (leftOut.length === 0) return caveats;
    const names = `${leftOut.slice(0, 3).join(", ")}${leftOut.length > 3 ? " and more" : ""}`;
    const message = `the kernel cannot probe ${plural(leftOut.length, "matched function")}: ${names}`;
    return [...caveats, { code: "probes_left_out", message }];
  }
}
