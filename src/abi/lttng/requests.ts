import { requestGroup } from "../ioctl.ts";
import { i32, u32, u64 } from "../layout.ts";
import { extensible, extensibleReads, fixed } from "./counter-structs.ts";
import * as structs from "./structs.ts";

const LTTNG_IOCTL_TYPE = 0xf6;
export const io = requestGroup("linux", LTTNG_IOCTL_TYPE);

/** The requests of 2.13, which every later release answers too. */
export const requests = {
  // On /proc/lttng.
  SESSION: io.none(0x45),
  TRACER_VERSION: io.read(0x46, structs.tracerVersion),
  TRACEPOINT_LIST: io.none(0x47),
  WAIT_QUIESCENT: io.none(0x48),
  CALIBRATE: io.readWrite(0x49, structs.calibrate),
  SYSCALL_LIST: io.none(0x4a),
  TRACER_ABI_VERSION: io.read(0x4b, structs.tracerAbiVersion),
  EVENT_NOTIFIER_GROUP_CREATE: io.none(0x4c),
  // On a session.
  METADATA: io.write(0x54, structs.channel),
  CHANNEL: io.write(0x55, structs.channel),
  SESSION_START: io.none(0x56),
  SESSION_STOP: io.none(0x57),
  SESSION_TRACK_PID: io.write(0x58, i32),
  SESSION_UNTRACK_PID: io.write(0x59, i32),
  SESSION_LIST_TRACKER_PIDS: io.none(0x58),
  SESSION_METADATA_REGEN: io.none(0x59),
  SESSION_STATEDUMP: io.none(0x5c),
  SESSION_SET_NAME: io.write(0x5d, structs.sessionName),
  SESSION_SET_CREATION_TIME: io.write(0x5e, structs.sessionCreationTime),
  SESSION_LIST_TRACKER_IDS: io.write(0xa0, structs.trackerArgs),
  SESSION_TRACK_ID: io.write(0xa1, structs.trackerArgs),
  SESSION_UNTRACK_ID: io.write(0xa2, structs.trackerArgs),
  // On a channel.
  STREAM: io.none(0x62),
  EVENT: io.write(0x63, structs.event),
  SYSCALL_MASK: io.readWrite(0x64, structs.syscallMask),
  CONTEXT: io.write(0x71, structs.context),
  // On an event or notifier; the first two also on a session, channel or session counter.
  ENABLE: io.none(0x82),
  DISABLE: io.none(0x83),
  FILTER: io.none(0x90),
  ADD_CALLSITE: io.none(0x91),
  CAPTURE: io.none(0xb8),
  // On a notifier group.
  COUNTER: io.write(0x84, fixed.counter_conf),
  EVENT_NOTIFIER_CREATE: io.write(0xb0, structs.eventNotifier),
  EVENT_NOTIFIER_GROUP_NOTIFICATION_FD: io.none(0xb1),
  // On a counter.
  COUNTER_READ: io.readWrite(0xc0, fixed.counter_read),
  COUNTER_AGGREGATE: io.readWrite(0xc1, fixed.counter_aggregate),
  COUNTER_CLEAR: io.write(0xc2, fixed.counter_clear),
  // On a stream.
  RING_BUFFER_GET_TIMESTAMP_BEGIN: io.read(0x20, u64),
  RING_BUFFER_GET_TIMESTAMP_END: io.read(0x21, u64),
  RING_BUFFER_GET_EVENTS_DISCARDED: io.read(0x22, u64),
  RING_BUFFER_GET_CONTENT_SIZE: io.read(0x23, u64),
  RING_BUFFER_GET_PACKET_SIZE: io.read(0x24, u64),
  RING_BUFFER_GET_STREAM_ID: io.read(0x25, u64),
  RING_BUFFER_GET_CURRENT_TIMESTAMP: io.read(0x26, u64),
  RING_BUFFER_GET_SEQ_NUM: io.read(0x27, u64),
  RING_BUFFER_INSTANCE_ID: io.read(0x28, u64),
};

/** Before 2.13 these were declared as reads. Releases answer both forms. */
export const misdirectedRequests = {
  SESSION_TRACK_PID: io.read(0x58, i32),
  SESSION_UNTRACK_PID: io.read(0x59, i32),
  SESSION_SET_NAME: io.read(0x5d, structs.sessionName),
  SESSION_SET_CREATION_TIME: io.read(0x5e, structs.sessionCreationTime),
  SESSION_LIST_TRACKER_IDS: io.read(0xa0, structs.trackerArgs),
  SESSION_TRACK_ID: io.read(0xa1, structs.trackerArgs),
  SESSION_UNTRACK_ID: io.read(0xa2, structs.trackerArgs),
};

/** New in 2.14. */
export const extensibleRequests = {
  SESSION_SET_OUTPUT_FORMAT: io.write(0x5f, u32),
  COUNTER: io.write(0x85, extensible.counter_conf),
  COUNTER_MAP_NR_DESCRIPTORS: io.read(0xc3, u64),
  COUNTER_MAP_DESCRIPTOR: io.readWrite(0xc4, extensible.counter_map_descriptor),
  COUNTER_EVENT: io.write(0xc5, extensible.counter_event),
};

/** New in 2.16. hitctl reads with the requests of 2.13, which serve every counter of every release. */
export const extensibleReadRequests = {
  COUNTER_READ: io.readWrite(0xc6, extensibleReads.counter_read),
  COUNTER_AGGREGATE: io.readWrite(0xc7, extensibleReads.counter_aggregate),
  COUNTER_CLEAR: io.write(0xc8, extensibleReads.counter_clear),
};
