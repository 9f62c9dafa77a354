/** From probes to the tracer's events. The tracer accepts any name and then never fires, so each is looked up first. */
import type { Caveat } from "../../../../counting/caveats.ts";
import { HitctlError } from "../../../../common/errors.ts";
import type { EventField, EventInfo } from "../../../../query/event.ts";
import { noSuchProbe, type Probe, type ProbeOf } from "../../../../query/probe.ts";
import { syscallEvents, syscallNames } from "../../../../query/syscall-events.ts";
import type { Target as FileTarget } from "../../../../symbols/find-binary.ts";
import { readKallsyms } from "../../../../symbols/kallsyms.ts";
import { listUserProbe, resolveUserProbe } from "../../../../symbols/user-probes.ts";
import { kernelFunctionEvents, type KernelProbe } from "./code-probes.ts";
import { matchUserCode } from "./user-code.ts";
import { Declarations } from "./declarations.ts";
import { unsupported } from "../tracer/refusal.ts";
import { isUnseen, SyscallTable } from "./syscalls.ts";
import { targetIdentity, UNLISTED, type Target } from "../tracer/target.ts";
import { matchTracepoints } from "./tracepoints.ts";
import { firstFew, leftOutCaveat, type Match, type TracerEvent } from "./tracer-event.ts";
import type { Tracer } from "../tracer/tracer.ts";
import type { Query } from "../../../../query/query.ts";
import { changedFileCaveats, probedFile } from "../../../../symbols/probed-file.ts";

/** Each event takes a descriptor, and the tracer attaches them one at a time. */
const MAX_EVENTS = 2048;

/** An unlisted call costs a wildcard whose filter runs on every call, so beyond these few they count together. */
const MAX_UNLISTED_APART = 4;

const UNSEEN_EXIT = "LTTng does not see the exit of rt_sigreturn or sigreturn";

export interface Resolved {
  events: TracerEvent[];
  /** How many distinct names the events have. */
  count: number;
  notices: string[];
  /** What the probes miss: skipped hits, matches left out, bits of the fields used so far, and files changed since. */
  caveats: () => Caveat[];
}

const refused = (error: Error): Match => ({ events: [], whyNone: () => error });

const identityOf = ({ info, target }: TracerEvent): string => `${info.name} ${targetIdentity(target)}`;

/** Each event once. A probe's unlisted calls stay apart if all of them fit, whatever a wider probe matches too. */
function distinctEvents(matches: readonly Match[]): TracerEvent[] {
  let apart = new Set<string>();
  for (const { events } of matches) {
    const more = new Set([...apart, ...events.filter(({ numbers }) => numbers).map(identityOf)]);
    if (more.size <= MAX_UNLISTED_APART) apart = more;
  }
  const distinct = new Map(matches.flatMap(({ events }) => events).map((event) => [identityOf(event), event]));
  return [...distinct].map(([id, event]) => (event.numbers && !apart.has(id) ? { ...event, pooled: true } : event));
}

/** Where the kernel or the tracer may skip hits of these events without a word. */
function unknownSkips(tracer: Tracer, events: readonly TracerEvent[]): Caveat[] {
  const has = (kind: Target["kind"]): boolean => events.some(({ target }) => target.kind === kind);
  const messages = [
    (has("kprobe") || has("kretprobe")) && "LTTng does not report the hits that the kernel skips on a kprobe",
    has("kretprobe") &&
      !tracer.dialect.counterEvents &&
      `a kretprobe follows only so many calls at once, and ${tracer.name} cannot tell when it skips one`,
    events.some(({ numbers, compatOnly }) => numbers && !compatOnly) &&
      "LTTng does not see a call whose number lies past this kernel's table, and which fails with ENOSYS",
  ];
  return messages.flatMap((message) => (message ? [{ code: "skips_unknown", message }] : []));
}

/** `event`, which adds to `notes` each field that is asked for and that the tracer keeps only in part. */
const notingTruncation = (event: TracerEvent, notes: Set<string>): TracerEvent => ({
  ...event,
  sourceOf(field) {
    const source = event.sourceOf(field);
    if (source.truncationNote) notes.add(`${field.name} of ${event.info.name} ${source.truncationNote}`);
    return source;
  },
});

export class Events {
  private readonly declarations: Declarations;
  private syscallTable: SyscallTable | undefined;

  /** `forChannel` lifts the limits that come from notifiers, through which releases before 2.16 count. */
  constructor(
    readonly tracer: Tracer,
    private readonly forChannel = false,
  ) {
    this.declarations = new Declarations(tracer);
  }

  /** Each event once. Throws if a probe matches nothing that the tracer can count. */
  resolve(query: Pick<Query, "probes"> & FileTarget): Resolved {
    const matches = query.probes.map((probe) => {
      const match = this.match(probe, query, resolveUserProbe);
      if (match.events.length === 0) throw match.whyNone();
      return match;
    });
    const events = distinctEvents(matches);
    if (events.length > MAX_EVENTS) {
      const message = `the probes match ${events.length} events, and the lttng back end takes ${MAX_EVENTS} at once`;
      throw new HitctlError("LIMIT_EXCEEDED", message, { hint: "narrow the glob" });
    }
    this.declarations.expect(events.map(({ target }) => target));
    const fixed = [...unknownSkips(this.tracer, events), ...matches.flatMap(({ caveats = [] }) => caveats)];
    const paths = new Set(events.flatMap(({ target }) => (target.kind === "uprobe" ? [target.path] : [])));
    const files = [...paths].map(probedFile);
    const notes = new Set<string>();
    const narrowed = (): Caveat => ({ code: "values_narrowed", message: `in LTTng, ${firstFew([...notes])}` });
    return {
      events: events.map((event) => notingTruncation(event, notes)),
      count: new Set(events.map(({ info }) => info.name)).size,
      notices: matches.flatMap(({ notices = [] }) => notices),
      caveats: () => [...fixed, ...(notes.size > 0 ? [narrowed()] : []), ...changedFileCaveats(files)],
    };
  }

  /** Fields that the tracer does not record are left out. */
  list(probe: Probe, target: FileTarget): EventInfo[] {
    const { events } = this.match(probe, target, listUserProbe);
    this.declarations.expect(events.map(({ target }) => target));
    const listed = new Map<string, EventInfo>();
    for (const event of events) {
      const { name, provider, shortName, fields, ret } = event.info;
      if (listed.has(name)) continue;
      listed.set(name, { name, provider, shortName, fields: fields.filter((f) => records(event, f)), args: [], ret });
    }
    return [...listed.values()];
  }

  private match(probe: Probe, target: FileTarget, findSites: typeof resolveUserProbe): Match {
    switch (probe.kind) {
      case "syscall":
      case "syscall-exit":
        return this.syscalls(probe as ProbeOf<"syscall" | "syscall-exit">);
      case "tracepoint":
        return matchTracepoints(this.tracer, this.declarations, probe as ProbeOf<"tracepoint">);
      case "kprobe":
      case "kretprobe":
      case "function":
        return this.kernelFunctions(probe);
      case "uprobe":
        return matchUserCode(probe, findSites(probe, target), target);
      default:
        throw new Error(`the registry gives lttng no ${probe.kind}: probes`);
    }
  }

  private syscalls(probe: ProbeOf<"syscall" | "syscall-exit">): Match {
    if (probe.name === UNLISTED) {
      return refused(unsupported("LTTng does not see calls whose numbers lie past the kernel's table"));
    }
    const losesResults = this.tracer.notifiesExitsAsEntries && !this.forChannel;
    const table = (this.syscallTable ??= new SyscallTable(this.tracer.syscalls(), this.declarations, losesResults));
    const calls = syscallEvents(probe);
    const whyNone = (): HitctlError => {
      const [call] = calls;
      if (!call) return noSuchProbe(probe, syscallNames());
      if (isUnseen(call)) return unsupported(UNSEEN_EXIT, `count its entry with syscall:${call.shortName}`);
      const twin = table.countedAs(call);
      const message = `LTTng cannot tell ${call.name} from a ${call.abi === "compat" ? 64 : 32}-bit call`;
      return unsupported(message, twin && `count both as ${probe.kind}:${twin}`);
    };
    const notices = calls.some(isUnseen) ? [`${probe.text} is incomplete: ${UNSEEN_EXIT}`] : [];
    const seen = calls.filter((call) => !isUnseen(call));
    const caveats = notices.map(leftOutCaveat);
    const renamed = table.renamedAmong(seen);
    const message = `in a 32-bit program LTTng takes ${firstFew(renamed)}, and cannot tell whether one ran`;
    if (renamed.length > 0) caveats.push({ code: "names_shared", message });
    return { events: table.translate(seen), notices, caveats, whyNone };
  }

  private kernelFunctions(probe: KernelProbe): Match {
    if (probe.kind === "kretprobe" && !this.forChannel && !this.tracer.dialect.kretprobeNotifiers) {
      const message = `${this.tracer.name} cannot count the returns of a kernel function`;
      return refused(unsupported(message, "count entries with kprobe:, upgrade to 2.14 or later"));
    }
    const names = (): string[] => readKallsyms().map(({ name }) => name);
    return { events: kernelFunctionEvents(probe), whyNone: () => noSuchProbe(probe, names()) };
  }
}

function records(event: TracerEvent, field: EventField): boolean {
  try {
    event.sourceOf(field);
    return true;
  } catch (error) {
    if (error instanceof HitctlError && error.code === "UNSUPPORTED") return false;
    throw error;
  }
}
