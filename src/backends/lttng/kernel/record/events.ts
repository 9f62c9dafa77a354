import { KretprobeEntryExit } from "../../../../abi/lttng/enums.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { event } from "../../../../abi/lttng/structs.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import type { Selected } from "../events/selection.ts";
import {
  isUnlisted,
  openTarget,
  switchTo,
  takesBytecode,
  wildcardFor,
  type EventDescription,
  type Programs,
  type Target,
} from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";

/** Leaves room for what the tracer and `TraceNames` append. */
const MAX_NAME_LENGTH = 224;

/** Probes on code are named after their `-e`. The tracer puts a name into the metadata without escaping it. */
class TraceNames {
  private readonly uses = new Map<string, number>();

  take(text: string): string {
    const name = text.replace(/[^\w:./+,<>()@~-]/g, "_").slice(-MAX_NAME_LENGTH);
    const uses = (this.uses.get(name) ?? 0) + 1;
    this.uses.set(name, uses);
    return uses === 1 ? name : `${name}#${uses}`;
  }
}

/** 2.13 takes a kretprobe only for both entry and return. */
function forDialect(tracer: Tracer, description: EventDescription): EventDescription {
  const kretprobe = description.u?.kretprobe;
  if (!kretprobe || tracer.dialect.kretprobeNotifiers) return description;
  return { ...description, u: { kretprobe: { ...kretprobe, entryexit: KretprobeEntryExit.KRETPROBE_ENTRYEXIT } } };
}

export function addEvents(tracer: Tracer, channel: Handle, selection: readonly Selected[]): void {
  function enable(target: Target, programs: Programs, name?: string): void {
    const handle = openTarget(target, programs, (description) =>
      channel.open(
        requests.EVENT,
        event.encode({ ...forDialect(tracer, description), name: name ?? description.name }),
      ),
    );
    try {
      switchTo(handle, true);
    } finally {
      // The event lasts as long as its session.
      handle.close();
    }
  }

  const names = new TraceNames();
  for (const { events, accepted } of selection) {
    if (!accepted) continue;
    const { target, filter } = accepted;
    if (isUnlisted(target)) enable(...wildcardFor(target));
    enable(target, { filter }, takesBytecode(target) ? undefined : names.take(events[0].info.name));
  }
}
