/** A session's channels, and the events that they record. */
import { channel, event } from "../../../../abi/lttng/structs.ts";
import { pageSize } from "../../../../sys/memory-map.ts";
import { Output, KretprobeEntryExit } from "../../../../abi/lttng/enums.ts";
import type { Tracer } from "./tracer.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import { type Target, type Programs, openTarget, switchTo } from "./target.ts";
import { requests } from "../../../../abi/lttng/requests.ts";
import { closingAfter } from "../../../../common/cleanup.ts";

/** The argument that makes a channel with mmap output: `count` buffers of `size` bytes for each CPU. */
export const channelOf = (size = 0, count = 2, flushMicroseconds = 0): Buffer =>
  channel.encode({
    subbuf_size: Math.max(size, pageSize()),
    num_subbuf: count,
    switch_timer_interval: flushMicroseconds,
    output: Output.MMAP,
  });

export const metadataChannel = (): Buffer => channelOf(65536);

/** Adds an enabled event, which lasts as long as its session. `name` replaces the label of a probe on code. */
export function recordEvent(tracer: Tracer, into: Handle, target: Target, programs?: Programs, name?: string): void {
  const handle = openTarget(target, programs ?? {}, (description) => {
    // 2.13 takes a kretprobe only for both entry and return.
    const kretprobe = description.u?.kretprobe;
    if (kretprobe && !tracer.dialect.kretprobeNotifiers) kretprobe.entryexit = KretprobeEntryExit.KRETPROBE_ENTRYEXIT;
    return into.open(requests.EVENT, event.encode({ ...description, name: name ?? description.name }));
  });
  closingAfter(handle, () => switchTo(handle, true));
}
