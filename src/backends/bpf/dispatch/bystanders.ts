/** What the attached probes of a state directory cost a process that none of them counts. */
import { rmSync } from "node:fs";
import { cached, withoutFailing } from "../../../common/cache.ts";
import { plural } from "../../../common/text.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import type { Bystanders } from "../../../counting/diagnosis.ts";
import { cheapCallTime } from "../../../sys/child/call-time.ts";
import { bootId } from "../../../sys/kernel/boot.ts";
import { tracepointOf } from "../../../sys/kernel/bpf-links.ts";
import { Pins } from "../named/pins.ts";
import { isOnCalls } from "./code.ts";

const BARE_CALL = "bare-call";

/** The tracepoint of each pinned link of these kinds, or "" if it is another kind of probe. */
const linksOf = (context: BackendContext, ...kinds: Parameters<Pins["directoryOf"]>[0][]): string[] =>
  kinds.flatMap((kind) => new Pins(context).directoryOf(kind).collect(/^link-/, (link) => tracepointOf(link) ?? ""));

const bareCall = (context: BackendContext, measure: () => number | undefined): number | undefined =>
  cached(context.ownDirectory, BARE_CALL, bootId() ?? "", measure);

/** Call it before the first dispatcher is attached. From then on no process can make a call that does not pay. */
export function timeBareCall(context: BackendContext): void {
  if (linksOf(context, "counters", "notifiers").some(isOnCalls)) return;
  withoutFailing(() => rmSync(`${context.ownDirectory()}/${BARE_CALL}.cache`));
  bareCall(context, cheapCallTime);
}

export function bystanders(context: BackendContext): Bystanders {
  const own = linksOf(context, "counters", "notifiers");
  const all = [...own, ...linksOf(context, "dispatchers")];
  const [onCalls, unshared] = [all.filter(isOnCalls).length, own.filter(isOnCalls).length];
  const onProcesses = all.filter((tracepoint) => /^sched_process_(fork|exec)$/.test(tracepoint)).length;
  const isPaying = onCalls > 0;
  return {
    dispatchers: onCalls - unshared,
    unshared_programs: unshared,
    process_programs: onProcesses,
    other_probes: all.length - onCalls - onProcesses,
    call_ns: (isPaying ? cheapCallTime() : undefined) ?? null,
    bare_call_ns: (isPaying ? bareCall(context, () => undefined) : undefined) ?? null,
  };
}

export function bystandersText(cost: Bystanders): string {
  const { dispatchers, unshared_programs, process_programs, other_probes, call_ns, bare_call_ns } = cost;
  const programs = [
    ...(dispatchers > 0 ? [plural(dispatchers, "dispatcher")] : []),
    ...(unshared_programs > 0 ? [plural(unshared_programs, "unshared program")] : []),
  ].join(" and ");
  const before = bare_call_ns === null ? "" : `, against ${bare_call_ns} ns with none attached`;
  const timed = call_ns === null ? "" : `: getppid takes about ${call_ns} ns${before}`;
  return [
    programs ? `every system call runs ${programs}${timed}` : "nothing is attached to system calls",
    unshared_programs > 0 && "disabling and enabling an object of the first release moves it behind the dispatcher",
    process_programs > 0 && `forks and execs run ${plural(process_programs, "program")}, to follow targets`,
    other_probes > 0 && `code elsewhere has ${plural(other_probes, "probe link")}`,
  ]
    .filter(Boolean)
    .join("; ");
}
