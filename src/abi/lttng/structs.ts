/** The packed structs of sessions, events and notifiers, as of 2.13. Every later release reads them alike. */
import { bytes, chars, i32, packed, packedUnion, u16, u32, u64, u8 } from "../layout.ts";

export const SYM_NAME_LEN = 256;

export const symbolName = chars(SYM_NAME_LEN);
export const unionPadding = bytes(288);

export const tracerVersion = packed({ major: u32, minor: u32, patchlevel: u32 });
export const tracerAbiVersion = packed({ major: u32, minor: u32 });
export const calibrate = packed({ type: u32 });
export const sessionName = packed({ name: chars(256) });
export const sessionCreationTime = packed({ iso8601: chars(26) });
export const trackerArgs = packed({ type: u32, id: i32 });
export const syscallMask = packed({ len: u32, mask: bytes(0) });

export const channel = packed({
  subbuf_size: u64,
  num_subbuf: u64,
  switch_timer_interval: u32,
  read_timer_interval: u32,
  output: u32,
  overwrite: i32,
  padding: bytes(288),
});

export const perfCounterContext = packed({ type: u32, config: u64, name: symbolName });
export const context = packed({
  ctx: u32,
  padding: bytes(16),
  u: packedUnion({ perf_counter: perfCounterContext, padding: unionPadding }),
});

export const kprobe = packed({ addr: u64, offset: u64, symbol_name: symbolName });
export const kretprobe = packed({ ...kprobe.members, entryexit: u8 });
export const functionTracer = packed({ symbol_name: symbolName });
export const uprobe = packed({ fd: i32 });
export const syscall = packed({ entryexit: u8, abi: u8, match: u8, padding: u8, nr: u32 });
export const uprobeCallsite = packed({ offset: u64 });
export const eventCallsite = packed({ u: packedUnion({ uprobe: uprobeCallsite }) });

export const event = packed({
  name: symbolName,
  instrumentation: u32,
  token: u64,
  padding: bytes(8),
  u: packedUnion({ kretprobe, kprobe, ftrace: functionTracer, uprobe, syscall, padding: unionPadding }),
});

export const eventNotifier = packed({ event, error_counter_index: u64, padding: bytes(32) });

/** A record of the notification stream; `capture_buf_size` bytes of MessagePack follow. */
export const notification = packed({ token: u64, capture_buf_size: u16, padding: bytes(32) });

/** From 2.14 on, an event's padding is an optional pointer to an `eventExtension`. */
export const extensibleEvent = packed({
  name: symbolName,
  instrumentation: u32,
  token: u64,
  event_ext: u64,
  u: event.members.u,
});
export const eventExtension = packed({ len: u32, match_check: u8 });

export const flushOrPopulateArgs = packed({
  packet: u64,
  packet_length: u64,
  packet_length_padded: u64,
  flush_done: u8,
  packet_populated: u8,
});
