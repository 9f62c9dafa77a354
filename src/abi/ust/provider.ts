/** How a 64-bit program describes its tracepoints in its own data. The layouts are the same from 2.13 to 2.16. */
import { struct, u16, u32, u64, u8 } from "../layout.ts";

const pointer = u64;

/** Holds pointers to a `tracepoint` for each one that the file can fire. */
export const CALL_SITE_SECTION = "lttng_ust_tracepoints_ptrs";

/**
 * The `major` of a provider built with 2.13's headers, whose probes accept a counter event and then count nothing. The
 * protocol does not tell such a provider from a newer one, so hitctl reads this from the program's file.
 */
export const OLDEST_PROVIDER_MAJOR = 3;
/** The `major` of one built with 2.16's. */
export const COUNTING_PROVIDER_MAJOR = 4;

export const tracepoint = struct({ struct_size: u32, provider_name: pointer, event_name: pointer });

export const probeDesc = struct({
  struct_size: u32,
  provider_name: pointer,
  event_desc: pointer,
  nr_events: u32,
  major: u32,
  minor: u32,
});

export const eventDesc = struct({ struct_size: u32, event_name: pointer, probe_desc: pointer, tp_class: pointer });

export const tracepointClass = struct({
  struct_size: u32,
  fields: pointer,
  nr_fields: u64,
  probe_callback: pointer,
  signature: pointer,
  probe_desc: pointer,
});

export const eventField = struct({ struct_size: u32, name: pointer, type: pointer, flags: u32 });
export const FieldFlag = { NOFILTER: 2 } as const;

export const TypeKind = { INTEGER: 0, STRING: 1, FLOAT: 2, ENUM: 4, ARRAY: 5, SEQUENCE: 6 } as const;

const typeHeader = { type: u32, struct_size: u32 };
export const typeInteger = struct({ ...typeHeader, size: u32, alignment: u16, flags: u8 });
export const IntegerFlag = { SIGNED: 1 } as const;
export const typeEnum = struct({ ...typeHeader, desc: pointer, container_type: pointer });
export const typeArray = struct({ ...typeHeader, elem_type: pointer, length: u32, alignment: u32, encoding: u32 });
export const typeSequence = struct({
  ...typeHeader,
  length_name: pointer,
  elem_type: pointer,
  alignment: u32,
  encoding: u32,
});
