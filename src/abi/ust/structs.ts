/** What LTTng-UST programs and their daemon send each other. "Legacy" is protocols 9 and 10; the rest is 11. */
import { bytes, chars, i32, i64, packed, u16, u32, u64, u8 } from "../layout.ts";

export const MAGIC = 0xc57c57c5;
export const ROOT_HANDLE = 0;
/** With its NUL. */
export const NAME_BYTES = 256;

/** 9 is LTTng-UST 2.13, 10 is 2.14, and 11 is 2.15 and 2.16. */
export const protocols = [9, 10, 11] as const;
export type Protocol = (typeof protocols)[number];

/** The number that ends the names of the socket and the wait file: 8 up to protocol 10. */
export const socketGenerations = [8, 11] as const;

export const Command = {
  RELEASE: 0x01,
  SESSION: 0x40,
  TRACER_VERSION: 0x41,
  TRACEPOINT_LIST: 0x42,
  REGISTER_DONE: 0x44,
  EVENT_NOTIFIER_GROUP_CREATE: 0x46,
  ENABLE: 0x80,
  DISABLE: 0x81,
  TRACEPOINT_LIST_GET: 0x90,
  FILTER: 0xa0,
  EXCLUSION: 0xa1,
  EVENT_NOTIFIER_CREATE: 0xb0,
  CAPTURE: 0xb6,
  OLD_COUNTER: 0xc0,
  COUNTER: 0xc1,
  OLD_COUNTER_CPU: 0xd1,
  COUNTER_CPU: 0xd3,
  COUNTER_EVENT: 0xd4,
} as const;

export const Status = { OK: 0, NOENT: -1025, INVAL: -1027, EXITING: -1030 } as const;
export const SocketType = { CMD: 0, NOTIFY: 1 } as const;
export const NotifyCommand = { ENUM: 2, KEY: 3 } as const;
export const KeyToken = { STRING: 0, EVENT_NAME: 1, PROVIDER_NAME: 2 } as const;
export const BITNESS_64 = 1;
export const ALL_LOG_LEVELS = -1;

const name = chars(NAME_BYTES);

export const registration = packed({
  magic: u32,
  major: u32,
  minor: u32,
  pid: u32,
  ppid: u32,
  uid: u32,
  gid: u32,
  bits_per_long: u32,
  alignments: bytes(20),
  socket_type: u32,
  name: bytes(16),
  padding: bytes(64),
});

export const legacyRequest = packed({ handle: u32, cmd: u32, padding: bytes(32), data: bytes(572) });
export const request = packed({ handle: u32, cmd: u32, payload_size: u32, ancillary_size: u32 });

const replyHeader = { handle: u32, cmd: u32, ret_code: i32, ret_val: u32 };
export const legacyReply = packed({ ...replyHeader, padding: bytes(32), data: bytes(276) });
export const reply = packed({ ...replyHeader, padding: bytes(16), data: bytes(320) });

export const tracerVersion = packed({ major: u32, minor: u32, patchlevel: u32 });
export const tracepointEntry = packed({ name, loglevel: i32 });

/** Protocol 9 alone. It has room for four dimensions, of which the tracer takes one. */
export const oldCounterConf = packed({
  arithmetic: u32,
  bitness: u32,
  number_dimensions: u32,
  global_sum_step: i64,
  size: u64,
  other_dimensions: bytes(96),
  coalesce_hits: u8,
  padding: bytes(67),
});
export const oldCounterCpu = packed({ len: u64, cpu_nr: u32 });

export const counterConf = packed({
  len: u32,
  flags: u32,
  arithmetic: u32,
  bitness: u32,
  global_sum_step: i64,
  number_dimensions: u32,
  elem_len: u32,
});
export const counterDimension = packed({
  key_type: u32,
  flags: u32,
  size: u64,
  underflow_index: u64,
  overflow_index: u64,
});
export const counterCpu = packed({ len: u32, shm_len: u64, cpu_nr: u32 });

export const legacyEventNotifier = packed({
  instrumentation: i32,
  name,
  loglevel_type: i32,
  loglevel: i32,
  token: u64,
  event_padding: bytes(296),
  error_counter_index: u64,
  padding: bytes(32),
});

const eventHeader = { instrumentation: i32, loglevel_type: i32, loglevel: i32, token: u64 };
export const eventNotifier = packed({ ...eventHeader, error_counter_index: u64, name, padding: bytes(36) });
export const event = packed({ ...eventHeader, name, padding: bytes(44) });

/** Followed by a `keyDimension` and its tokens. */
export const counterEvent = packed({ len: u32, action: u32, event, number_key_dimensions: u32 });
export const keyDimension = packed({ len: u32, key_type: u32, nr_key_tokens: u32 });
export const keyToken = packed({ len: u32, type: u32 });
export const keyTokenString = packed({ len: u32, type: u32, string_len: u32 });

export const bytecode = packed({ len: u32, reloc_offset: u32, seqnum: u64, padding: bytes(48) });
export const exclusion = packed({ count: u32, padding: bytes(28) });

/** One record in a notifier's pipe, followed by its captures. */
export const legacyNotification = packed({ token: u64, capture_buf_size: u16, padding: bytes(32) });
export const notification = packed({ token: u64, capture_buf_size: u16, padding: bytes(22) });

export const keyRequest = packed({
  notify_cmd: u32,
  session_objd: u32,
  map_objd: u32,
  dimension: u32,
  key_string_len: u32,
  user_token: u64,
  padding: bytes(40),
});
export const enumRequest = packed({
  notify_cmd: u32,
  session_objd: u32,
  enum_name: name,
  entries_len: u32,
  padding: bytes(56),
});
/** `index` is a key's slot or an enumeration's id. */
export const notifyReply = packed({ notify_cmd: u32, ret_code: i32, index: u64, padding: bytes(20) });

/** A CPU's file holds the 64-bit values, then a bitmap of overflows and one of underflows. */
export const counterFileSize = (slots: number): number => slots * i64.size + 2 * Math.ceil(slots / 8);
