/** Two unpacked ABIs that hitctl describes and never speaks: that of 2011, and that of release 2.0. */
import type { IoctlRequest } from "../ioctl.ts";
import { bytes, chars, i32, struct, u32, u64, union, type Members, type Struct } from "../layout.ts";
import { io } from "./requests.ts";
import { SYM_NAME_LEN, unionPadding } from "./structs.ts";

const SYM_NAME_LEN_2011 = 128;

interface LegacyAbi {
  structs: Record<string, Struct>;
  requests: Record<"TRACER_VERSION", IoctlRequest> & Record<string, IoctlRequest>;
}

/** Release 2.0 lengthened the names and added padding. */
function legacyAbi(release: "2011" | "2.0"): LegacyAbi {
  const name = chars(release === "2011" ? SYM_NAME_LEN_2011 : SYM_NAME_LEN);
  const padding = (size: number): Members => (release === "2011" ? {} : { padding: bytes(size) });
  const kprobe = struct({ addr: u64, offset: u64, symbol_name: name });
  const kretprobe = struct(kprobe.members);
  const ftrace = struct({ symbol_name: name });
  const perfCounter = struct({ type: u32, config: u64, name });
  const structs = {
    channel: struct({
      overwrite: i32,
      subbuf_size: u64,
      num_subbuf: u64,
      switch_timer_interval: u32,
      read_timer_interval: u32,
      output: u32,
      ...padding(288),
    }),
    kretprobe,
    kprobe,
    function_tracer: ftrace,
    event: struct({
      name,
      instrumentation: u32,
      ...padding(16),
      u: union({ kretprobe, kprobe, ftrace, ...padding(unionPadding.size) }),
    }),
    tracer_version: struct<Members>(
      release === "2011"
        ? { version: u32, patchlevel: u32, sublevel: u32 }
        : { major: u32, minor: u32, patchlevel: u32 },
    ),
    calibrate: struct({ type: u32 }),
    perf_counter_ctx: perfCounter,
    context: struct({
      ctx: u32,
      ...padding(16),
      u: union({ perf_counter: perfCounter, ...padding(unionPadding.size) }),
    }),
  };
  const requests = {
    SESSION: io.none(0x40),
    TRACER_VERSION: io.read(0x41, structs.tracer_version),
    TRACEPOINT_LIST: io.none(0x42),
    WAIT_QUIESCENT: io.none(0x43),
    CALIBRATE: io.readWrite(0x44, structs.calibrate),
    METADATA: io.write(0x50, structs.channel),
    CHANNEL: io.write(0x51, structs.channel),
    SESSION_START: io.none(0x52),
    SESSION_STOP: io.none(0x53),
    STREAM: io.none(0x60),
    EVENT: io.write(0x61, structs.event),
    CONTEXT: io.write(0x70, structs.context),
    ENABLE: io.none(0x80),
    DISABLE: io.none(0x81),
  };
  return { structs, requests };
}

export const abi2011 = legacyAbi("2011");

/** Every release still answers these, which its headers prefix with `OLD_`. */
export const abi20 = legacyAbi("2.0");
