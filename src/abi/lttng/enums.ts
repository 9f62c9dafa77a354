/** The kernel tracer's enumerations, under the names of its header less their common prefix. */

export const Instrumentation = {
  TRACEPOINT: 0,
  KPROBE: 1,
  FUNCTION: 2,
  KRETPROBE: 3,
  NOOP: 4,
  SYSCALL: 5,
  UPROBE: 6,
} as const;

export const Output = { SPLICE: 0, MMAP: 1 } as const;
export const CalibrateType = { CALIBRATE_KRETPROBE: 0 } as const;
export const SyscallEntryExit = { SYSCALL_ENTRYEXIT: 0, SYSCALL_ENTRY: 1, SYSCALL_EXIT: 2 } as const;
export const SyscallAbi = { SYSCALL_ABI_ALL: 0, SYSCALL_ABI_NATIVE: 1, SYSCALL_ABI_COMPAT: 2 } as const;
export const SyscallMatch = { SYSCALL_MATCH_NAME: 0, SYSCALL_MATCH_NR: 1 } as const;
export const KretprobeEntryExit = { KRETPROBE_ENTRYEXIT: 0, KRETPROBE_ENTRY: 1, KRETPROBE_EXIT: 2 } as const;

export const ContextType = {
  CONTEXT_PID: 0,
  CONTEXT_PERF_COUNTER: 1,
  CONTEXT_PROCNAME: 2,
  CONTEXT_PRIO: 3,
  CONTEXT_NICE: 4,
  CONTEXT_VPID: 5,
  CONTEXT_TID: 6,
  CONTEXT_VTID: 7,
  CONTEXT_PPID: 8,
  CONTEXT_VPPID: 9,
  CONTEXT_HOSTNAME: 10,
  CONTEXT_CPU_ID: 11,
  CONTEXT_INTERRUPTIBLE: 12,
  CONTEXT_PREEMPTIBLE: 13,
  CONTEXT_NEED_RESCHEDULE: 14,
  CONTEXT_MIGRATABLE: 15,
  CONTEXT_CALLSTACK_KERNEL: 16,
  CONTEXT_CALLSTACK_USER: 17,
  CONTEXT_CGROUP_NS: 18,
  CONTEXT_IPC_NS: 19,
  CONTEXT_MNT_NS: 20,
  CONTEXT_NET_NS: 21,
  CONTEXT_PID_NS: 22,
  CONTEXT_USER_NS: 23,
  CONTEXT_UTS_NS: 24,
  CONTEXT_UID: 25,
  CONTEXT_EUID: 26,
  CONTEXT_SUID: 27,
  CONTEXT_GID: 28,
  CONTEXT_EGID: 29,
  CONTEXT_SGID: 30,
  CONTEXT_VUID: 31,
  CONTEXT_VEUID: 32,
  CONTEXT_VSUID: 33,
  CONTEXT_VGID: 34,
  CONTEXT_VEGID: 35,
  CONTEXT_VSGID: 36,
  CONTEXT_TIME_NS: 37,
} as const;

export const TrackerType = {
  TRACKER_UNKNOWN: -1,
  TRACKER_PID: 0,
  TRACKER_VPID: 1,
  TRACKER_UID: 2,
  TRACKER_VUID: 3,
  TRACKER_GID: 4,
  TRACKER_VGID: 5,
} as const;

// From 2.14 on.
export const MatchCheck = { MATCH_DEFAULT: 0, MATCH_IMMEDIATE: 1, MATCH_LAZY: 2 } as const;
export const KeyTokenType = { KEY_TOKEN_STRING: 0, KEY_TOKEN_EVENT_NAME: 1, KEY_TOKEN_PROVIDER_NAME: 2 } as const;
export const KeyType = { KEY_TYPE_TOKENS: 0, KEY_TYPE_INTEGER: 1 } as const;
export const CounterAction = { COUNTER_ACTION_INCREMENT: 0 } as const;
export const DimensionFlag = { COUNTER_DIMENSION_FLAG_UNDERFLOW: 1, COUNTER_DIMENSION_FLAG_OVERFLOW: 2 } as const;
export const CounterConfFlag = { COUNTER_CONF_FLAG_COALESCE_HITS: 1 } as const;
export const CounterValueFlag = { COUNTER_VALUE_FLAG_UNDERFLOW: 1, COUNTER_VALUE_FLAG_OVERFLOW: 2 } as const;
export const OutputFormat = { SESSION_OUTPUT_FORMAT_CTF_1_8: 1, SESSION_OUTPUT_FORMAT_CTF_2: 2 } as const;
