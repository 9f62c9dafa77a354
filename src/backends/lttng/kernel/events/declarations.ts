/**
 * No request lists an event's fields, and a filter on a field that is not there is accepted and never passes. So the
 * fields are read from the metadata of a short-lived session that records nothing.
 */
import { metadataText, parseEventFields, type DeclaredFields } from "../../../../abi/lttng/metadata.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { Cleanup, closingAfter } from "../../../../common/cleanup.ts";
import { loadModules, modules } from "../tracer/modules.ts";
import { Stream } from "../tracer/stream.ts";
import { switchTo, takesBytecode, targetIdentity, type Target } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";
import { metadataChannel, channelOf, recordEvent } from "../tracer/channel.ts";

function readMetadata(tracer: Tracer, targets: readonly Target[]): string {
  loadModules([modules.channels, modules.metadata]);
  return closingAfter(new Cleanup(), (cleanup) => {
    const session = cleanup.own(tracer.control.open(requests.SESSION));
    const metadata = cleanup.own(session.open(requests.METADATA, metadataChannel()));
    const stream = new Stream(metadata, cleanup);
    const events = cleanup.own(session.open(requests.CHANNEL, channelOf()));
    switchTo(events, false);
    for (const target of targets) recordEvent(tracer, events, target);
    session.send(requests.SESSION_START);
    let text = "";
    while (stream.takePacket((packet) => (text += metadataText(packet))));
    return text;
  });
}

/** Past this many system calls, one wildcard is quicker than an event for each. */
const FEW_SYSCALLS = 8;

function condensed(targets: readonly Target[]): Target[] {
  const syscalls = targets.filter((target) => target.kind === "syscall");
  if (syscalls.length <= FEW_SYSCALLS) return [...targets];
  const directions = [...new Set(syscalls.map(({ exit }) => exit))];
  const wildcards = directions.map((exit): Target => ({ kind: "syscall", name: "*", exit }));
  return [...targets.filter(({ kind }) => kind !== "syscall"), ...wildcards];
}

/** The fields of the loaded tracer's events. Those of all expected targets are read together, on first use. */
export class Declarations {
  private readonly known = new Map<string, DeclaredFields>();
  private readonly expected = new Map<string, Target>();

  constructor(private readonly tracer: Tracer) {}

  expect(targets: readonly Target[]): void {
    this.expected.clear();
    for (const target of targets.filter(takesBytecode)) this.expected.set(targetIdentity(target), target);
  }

  /** `name` is the event's full name in a trace, such as `compat_syscall_entry_read`. */
  fieldsOf(target: Target, name: string): DeclaredFields {
    if (!this.known.has(name)) {
      this.expected.set(targetIdentity(target), target);
      const events = parseEventFields(readMetadata(this.tracer, condensed([...this.expected.values()])));
      for (const [declared, fields] of events) this.known.set(declared, fields);
    }
    const fields = this.known.get(name);
    if (!fields) throw new Error(`the tracer's metadata does not declare ${name}`);
    return fields;
  }
}
