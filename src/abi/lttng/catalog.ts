/** Everything in each dialect, under the names of its own header, for `hitctl abi`. */
import type { IoctlRequest } from "../ioctl.ts";
import { bytes, packed, type Struct } from "../layout.ts";
import { bytecodeHeader } from "./bytecode.ts";
import { developmentCounterConf, extensible, extensibleReads, fixed } from "./counter-structs.ts";
import { developmentEvent, developmentKretprobe, developmentNotifier, dialects, type Dialect } from "./dialects.ts";
import type { DialectName } from "./dialect-names.ts";
import * as enums from "./enums.ts";
import { abi20, abi2011 } from "./legacy.ts";
import { extensibleReadRequests, extensibleRequests, misdirectedRequests, requests } from "./requests.ts";
import { ringBufferRequests } from "./ring-buffer.ts";
import * as structs from "./structs.ts";

export interface Catalog {
  requests: Record<string, IoctlRequest>;
  structs: Record<string, Struct>;
  enums: Record<string, Record<string, number>>;
}

const renamed = <T>(table: Record<string, T>, rename: (name: string) => string): Record<string, T> =>
  Object.fromEntries(Object.entries(table).map(([name, value]) => [rename(name), value]));

const only = <T>(table: Record<string, T>, keep: (name: string, value: T) => boolean): Record<string, T> =>
  Object.fromEntries(Object.entries(table).filter(([name, value]) => keep(name, value)));

const oldRequests = (table: Catalog["requests"]): Catalog["requests"] => renamed(table, (name) => `OLD_${name}`);
const oldStructs = (table: Catalog["structs"]): Catalog["structs"] => renamed(table, (name) => `old_${name}`);

const extended = (base: Catalog, more: Partial<Catalog>): Catalog => ({
  requests: { ...base.requests, ...more.requests },
  structs: { ...base.structs, ...more.structs },
  enums: { ...base.enums, ...more.enums },
});

const catalog2011: Catalog = {
  ...abi2011,
  enums: {
    instrumentation: only(enums.Instrumentation, (_, value) => value <= enums.Instrumentation.KRETPROBE),
    output: enums.Output,
    calibrate_type: enums.CalibrateType,
    context_type: renamed(
      only(enums.ContextType, (_, value) => value <= enums.ContextType.CONTEXT_VPPID),
      (name) => name.replace("PROCNAME", "COMM"),
    ),
  },
};

const bytecode = packed({ ...bytecodeHeader.members, data: bytes(0) });

/** What the development ABI and 2.13 have in common, but for the members that the former replaces. */
const withNotifiers = (dialect: Dialect): Catalog => ({
  requests: {
    ...requests,
    ...ringBufferRequests,
    COUNTER: dialect.errorCounter,
    EVENT_NOTIFIER_CREATE: dialect.notifier,
    ...oldRequests(abi20.requests),
  },
  structs: {
    channel: structs.channel,
    kretprobe: structs.kretprobe,
    kprobe: structs.kprobe,
    function_tracer: structs.functionTracer,
    uprobe: structs.uprobe,
    event_callsite_uprobe: structs.uprobeCallsite,
    event_callsite: structs.eventCallsite,
    syscall: structs.syscall,
    event: structs.event,
    event_notifier: structs.eventNotifier,
    event_notifier_notification: structs.notification,
    ...fixed,
    tracer_version: structs.tracerVersion,
    tracer_abi_version: structs.tracerAbiVersion,
    session_name: structs.sessionName,
    session_creation_time: structs.sessionCreationTime,
    calibrate: structs.calibrate,
    syscall_mask: structs.syscallMask,
    perf_counter_ctx: structs.perfCounterContext,
    context: structs.context,
    filter_bytecode: bytecode,
    capture_bytecode: bytecode,
    tracker_args: structs.trackerArgs,
    ...oldStructs(abi20.structs),
  },
  enums: {
    instrumentation: enums.Instrumentation,
    output: enums.Output,
    syscall_entryexit: enums.SyscallEntryExit,
    syscall_abi: enums.SyscallAbi,
    syscall_match: enums.SyscallMatch,
    counter_arithmetic: dialect.arithmetic,
    counter_bitness: dialect.bitness,
    calibrate_type: enums.CalibrateType,
    context_type: enums.ContextType,
    tracker_type: enums.TrackerType,
  },
});

const catalog2020 = extended(withNotifiers(dialects["2020-dev"]), {
  requests: misdirectedRequests,
  structs: {
    kretprobe: developmentKretprobe,
    event: developmentEvent,
    event_notifier: developmentNotifier,
    counter_conf: developmentCounterConf,
  },
});

const catalog213 = extended(withNotifiers(dialects["2.13"]), {
  requests: oldRequests(misdirectedRequests),
  enums: { kretprobe_entryexit: enums.KretprobeEntryExit },
});

const isCounterRequest = (name: string): boolean => name.startsWith("COUNTER");

const catalog214 = extended(
  {
    requests: only(catalog213.requests, (name) => !isCounterRequest(name)),
    structs: only(catalog213.structs, (name) => !(name in fixed)),
    enums: catalog213.enums,
  },
  {
    requests: { ...extensibleRequests, ...oldRequests(only(catalog213.requests, isCounterRequest)) },
    structs: {
      event: structs.extensibleEvent,
      event_ext: structs.eventExtension,
      event_notifier: packed({ ...structs.eventNotifier.members, event: structs.extensibleEvent }),
      ring_buffer_packet_flush_or_populate_packet_args: structs.flushOrPopulateArgs,
      ...extensible,
      ...oldStructs(fixed),
    },
    enums: {
      match_check: enums.MatchCheck,
      key_token_type: enums.KeyTokenType,
      key_type: enums.KeyType,
      counter_action: enums.CounterAction,
      counter_dimension_flags: enums.DimensionFlag,
      counter_conf_flags: enums.CounterConfFlag,
      counter_value_flags: enums.CounterValueFlag,
      session_output_format: enums.OutputFormat,
    },
  },
);

export const catalogs: Record<DialectName, Catalog> = {
  "2011": catalog2011,
  "2020-dev": catalog2020,
  "2.13": catalog213,
  "2.14": catalog214,
  "2.15": catalog214,
  "2.16": extended(catalog214, { requests: extensibleReadRequests, structs: extensibleReads }),
};
