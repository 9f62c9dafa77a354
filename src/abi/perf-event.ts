import { requestGroup } from "./ioctl.ts";
import { bytes, i32, struct, u16, u32, u64, u8 } from "./layout.ts";
import { PerfType } from "./perf-event-names.ts";

/** Of each union the member that hitctl uses; `flags` holds the bit fields from `disabled` on. */
export const perfEventAttr = struct({
  type: u32,
  size: u32,
  config: u64,
  sample_period: u64,
  sample_type: u64,
  read_format: u64,
  flags: u64,
  wakeup_events: u32,
  bp_type: u32,
  config1: u64,
  config2: u64,
  branch_sample_type: u64,
  sample_regs_user: u64,
  sample_stack_user: u32,
  clockid: i32,
  sample_regs_intr: u64,
  aux_watermark: u32,
  sample_max_stack: u16,
});

/** Bits of `perfEventAttr.flags`. */
export const AttrFlag = {
  disabled: 1n << 0n,
  inherit: 1n << 1n,
  exclude_user: 1n << 4n,
  exclude_kernel: 1n << 5n,
  exclude_hv: 1n << 6n,
  mmap: 1n << 8n,
  comm: 1n << 9n,
  enable_on_exec: 1n << 12n,
  task: 1n << 13n,
  watermark: 1n << 14n,
  sample_id_all: 1n << 18n,
  exclude_callchain_kernel: 1n << 21n,
  mmap2: 1n << 23n,
  comm_exec: 1n << 24n,
  use_clockid: 1n << 25n,
  cgroup: 1n << 32n,
  build_id: 1n << 34n,
} as const;

const PERF_COUNT_SW_DUMMY = 9;

/** An event that never fires, for a ring or for records about processes. */
export const dummyEvent = { type: PerfType.SOFTWARE, config: PERF_COUNT_SW_DUMMY };

/** What any user may open. */
export const USER_MODE = AttrFlag.exclude_kernel | AttrFlag.exclude_hv;

export const SampleField = {
  IP: 1,
  TID: 2,
  TIME: 4,
  CALLCHAIN: 0x20,
  REGS_USER: 0x1000,
  STACK_USER: 0x2000,
  IDENTIFIER: 0x10000,
  CGROUP: 0x200000,
} as const;

/** The word before a sample's user registers. A thread of the kernel's has none. */
export const RegistersAbi = { NONE: 0, NARROW: 1, WIDE: 2 } as const;

/** LOST is there from Linux 6.0. */
export const ReadFormat = { TOTAL_TIME_ENABLED: 1, TOTAL_TIME_RUNNING: 2, LOST: 0x10 } as const;

/** What `read` gives under all of `ReadFormat`. */
export const perfReading = struct({ value: u64, time_enabled: u64, time_running: u64, lost: u64 });

const group = requestGroup("linux", 0x24);

export const perfRequests = {
  ENABLE: group.none(0),
  DISABLE: group.none(1),
  SET_OUTPUT: group.none(5),
  ID: group.read(7, u64),
};

/** Offsets in the first page of a ring. */
export const RingPage = { data_head: 1024, data_tail: 1032 } as const;

export const RecordType = {
  LOST: 2,
  COMM: 3,
  EXIT: 4,
  THROTTLE: 5,
  FORK: 7,
  SAMPLE: 9,
  MMAP2: 10,
  LOST_SAMPLES: 13,
  CGROUP: 19,
} as const;

export const RecordMisc = { CPUMODE_MASK: 7, KERNEL: 1, COMM_EXEC: 1 << 13, MMAP_BUILD_ID: 1 << 14 } as const;

const header = { type: u32, misc: u16, size: u16 };

export const recordHeader = struct(header);
export const lostRecord = struct({ ...header, id: u64, lost: u64 });
export const lostSamplesRecord = struct({ ...header, lost: u64 });

/** An exit has the same layout. */
export const forkRecord = struct({ ...header, pid: u32, ppid: u32, tid: u32, ptid: u32, time: u64 });

/**
 * Under IDENTIFIER, IP, TID and TIME. Then come, where they are asked for: a u64 count and that many addresses; the user
 * registers; the room for the stack's copy, the copy, and how much of the room it fills; and the cgroup's id.
 */
export const sampleRecord = struct({ ...header, id: u64, ip: u64, pid: u32, tid: u32, time: u64 });

/** The path follows. */
export const cgroupRecord = struct({ ...header, id: u64 });

/** The name follows. */
export const commRecord = struct({ ...header, pid: u32, tid: u32 });

/** The path follows. Without MMAP_BUILD_ID, a device and an inode take the build id's place. */
export const mmap2Record = struct({
  ...header,
  pid: u32,
  tid: u32,
  addr: u64,
  len: u64,
  pgoff: u64,
  build_id_size: u8,
  reserved: bytes(3),
  build_id: bytes(20),
  prot: u32,
  flags: u32,
});

export const mmap2Inode = struct({ maj: u32, min: u32, ino: u64 });

/** Entries of a call chain from `MAX` up are no addresses: they say whose frames follow. */
export const CallchainContext = { KERNEL: 2n ** 64n - 128n, MAX: 2n ** 64n - 4095n } as const;
