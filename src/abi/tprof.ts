/** NetBSD's /dev/tprof, ABI version 5. Only the sample differs between 32-bit and 64-bit machines. */
import { requestGroup } from "./ioctl.ts";
import { array, struct, u32, u64 } from "./layout.ts";

export const TPROF_VERSION = 5;
export const TPROF_MAXCOUNTERS = 32;

export const TprofIdent = { NONE: 0, INTEL: 1, AMD: 2, ARMV8: 3, ARMV7: 4 } as const;

export const ParamFlag = {
  KERN: 0x1n,
  USER: 0x2n,
  PROFILE: 0x4n,
  VALUE2_SCALE: 1n << 60n,
  VALUE2_TRIGGERCOUNT: 2n << 60n,
} as const;

/** In `s_flags`. */
export const SAMPLE_IN_KERNEL = 1;
export const SAMPLE_COUNTER_SHIFT = 24;

export const tprofInfo = struct({ ti_version: u32, ti_ident: u32 });

export const tprofStat = struct({
  ts_sample: u64,
  ts_overflow: u64,
  ts_buf: u64,
  ts_emptybuf: u64,
  ts_dropbuf: u64,
  ts_dropbuf_sample: u64,
});

export const tprofParam = struct({
  p_counter: u32,
  p_unused: u32,
  p_event: u64,
  p_unit: u64,
  p_flags: u64,
  p_value: u64,
  p_value2: u64,
});

export const tprofCounts = struct({
  c_cpu: u32,
  c_ncounters: u32,
  c_runningmask: u32,
  c_unused: u32,
  c_count: array(u64, TPROF_MAXCOUNTERS),
});

const sampleHead = { s_pid: u32, s_lwpid: u32, s_cpuid: u32, s_flags: u32 };
export const sampleLp64 = struct({ ...sampleHead, s_pc: u64 });
export const sampleIlp32 = struct({ ...sampleHead, s_pc: u32 });

const group = requestGroup("bsd", 0x54);

export const tprofRequests = {
  GETINFO: group.read(1, tprofInfo),
  START: group.write(2, u32),
  STOP: group.write(3, u32),
  GETSTAT: group.read(4, tprofStat),
  GETNCOUNTERS: group.read(5, u32),
  CONFIGURE_EVENT: group.write(6, tprofParam),
  GETCOUNTS: group.readWrite(7, tprofCounts),
};
