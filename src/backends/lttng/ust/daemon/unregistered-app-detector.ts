/** Finds the processes of a run that load the tracer and never register, as after `env -i`. */
import { AttrFlag } from "../../../../abi/perf-event.ts";
import { Cleanup } from "../../../../common/cleanup.ts";
import { errnoOf } from "../../../../common/errors.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import { onlineCpus } from "../../../../sys/kernel/cpus.ts";
import { openPerfEvent } from "../../../../sys/perf/event.ts";
import { ExecLog, ExecRings, trackerAttributes, type ExecListener } from "../../../../sys/perf/exec-log.ts";
import type { CoverageGaps } from "../objects/coverage-gaps.ts";
import { isTracerLibrary } from "../tracepoints/catalog.ts";

const NEVER_REGISTERED = "it loaded LTTng-UST and never registered, as when LTTNG_HOME is not passed on";
const PASS_ON = "pass LTTNG_HOME and LTTNG_UST_REGISTER_TIMEOUT on to it unchanged";

/** Watches the children that this thread starts from now on. */
export class UnregisteredAppDetector implements ExecListener {
  private readonly cleanup = new Cleanup();
  private readonly log = new ExecLog(this);
  /** Undefined where perf events are not allowed. */
  private readonly rings: ExecRings | undefined;
  private readonly processes = new Map<number, { name: string; tracer?: "loaded" | "registered" }>();

  constructor(private readonly gaps: CoverageGaps) {
    const flags = trackerAttributes.flags | AttrFlag.disabled | AttrFlag.inherit | AttrFlag.enable_on_exec;
    const open = (cpu: number): number =>
      this.cleanup.own(openPerfEvent({ ...trackerAttributes, flags }, { pid: 0, cpu })).fd;
    try {
      const handles = onlineCpus().map((cpu) => ({ cpu, fd: open(cpu) }));
      this.rings = this.cleanup.own(new ExecRings(this.log, handles));
    } catch (error) {
      this.close();
      if (errnoOf(error) === undefined) throw error;
    }
  }

  /** Notes a registration. The process is blocked on it, so its latest exec is the program that registers. */
  arrived(pid: number): void {
    this.rings?.catchUp();
    const known = this.processes.get(pid);
    if (known) known.tracer = "registered";
  }

  executed(pid: number, name: string): void {
    this.exited(pid);
    this.processes.set(pid, { name });
  }

  mapped(pid: number, path: Buffer): void {
    if (!isTracerLibrary(path.toString("latin1"))) return;
    this.processes.set(pid, { name: "a process", tracer: "loaded", ...this.processes.get(pid) });
  }

  exited(pid: number): void {
    const { name, tracer } = this.processes.get(pid) ?? {};
    if (tracer === "loaded")
      this.gaps.add(`${name} (pid ${pid}) was not counted: ${NEVER_REGISTERED}`, { hint: PASS_ON });
    this.processes.delete(pid);
  }

  /** Reports the processes that have still not registered, and returns a caveat if some may have gone unseen. */
  finish(): Caveat[] {
    this.rings?.catchUp();
    for (const pid of this.processes.keys()) this.exited(pid);
    const blindSpot = this.blindSpot();
    if (blindSpot === undefined) return [];
    return [{ code: "skips_unknown", message: `a program that lost LTTNG_HOME would go unnoticed: ${blindSpot}` }];
  }

  close(): void {
    this.cleanup.close();
  }

  private blindSpot(): string | undefined {
    const { released, hasGaps } = this.log;
    if (released.length > 0) return `the kernel hides setuid and unreadable programs: ${released.join(", ")}`;
    if (hasGaps) return "programs started faster than hitctl could check them";
    return this.rings ? undefined : "checking for one needs perf_event_open, which is not allowed here";
  }
}
