/** The members of `union bpf_attr`, and the other layouts of bpf(2), that hitctl uses. */
import { bytes, chars, struct, u32, u64 } from "./layout.ts";

export const BpfCommand = {
  MAP_CREATE: 0,
  MAP_LOOKUP_ELEM: 1,
  MAP_UPDATE_ELEM: 2,
  MAP_DELETE_ELEM: 3,
  PROG_LOAD: 5,
  OBJ_PIN: 6,
  OBJ_GET: 7,
  PROG_TEST_RUN: 10,
  MAP_GET_NEXT_ID: 12,
  MAP_GET_FD_BY_ID: 14,
  OBJ_GET_INFO_BY_FD: 15,
  RAW_TRACEPOINT_OPEN: 17,
  BTF_LOAD: 18,
  MAP_LOOKUP_BATCH: 24,
  MAP_UPDATE_BATCH: 26,
  MAP_DELETE_BATCH: 27,
  LINK_CREATE: 28,
  LINK_GET_NEXT_ID: 31,
} as const;

export const MapType = {
  HASH: 1,
  ARRAY: 2,
  PROG_ARRAY: 3,
  PERCPU_HASH: 5,
  PERCPU_ARRAY: 6,
  CGROUP_ARRAY: 8,
  LRU_HASH: 9,
  ARRAY_OF_MAPS: 12,
  RINGBUF: 27,
  TASK_STORAGE: 29,
} as const;

export const MapFlag = { NO_PREALLOC: 1, MMAPABLE: 1 << 10 } as const;
export const ProgramType = { KPROBE: 2, TRACEPOINT: 5, RAW_TRACEPOINT: 17, TRACING: 26 } as const;
export const AttachType = {
  TRACE_RAW_TP: 23,
  TRACE_FENTRY: 24,
  PERF_EVENT: 41,
  TRACE_KPROBE_MULTI: 42,
  TRACE_UPROBE_MULTI: 48,
  TRACE_UPROBE_SESSION: 57,
} as const;

export const BPF_NOEXIST = 1;
export const BPF_F_MULTI_RETURN = 1;
export const BPF_FS_MAGIC = 0xcafe4a11;
export const RINGBUF_HEADER_SIZE = 8;
/** In the first 32 bits of a record's header, while a program is still writing the record. */
export const RINGBUF_BUSY_BIT = 1 << 31;

const objectName = chars(16);

export const mapCreateAttr = struct({
  map_type: u32,
  key_size: u32,
  value_size: u32,
  max_entries: u32,
  map_flags: u32,
  inner_map_fd: u32,
  numa_node: u32,
  map_name: objectName,
  map_ifindex: u32,
  btf_fd: u32,
  btf_key_type_id: u32,
  btf_value_type_id: u32,
});

export const mapElementAttr = struct({ map_fd: u32, key: u64, value: u64, flags: u64 });

export const mapBatchAttr = struct({
  in_batch: u64,
  out_batch: u64,
  keys: u64,
  values: u64,
  count: u32,
  map_fd: u32,
  elem_flags: u64,
  flags: u64,
});

export const programLoadAttr = struct({
  prog_type: u32,
  insn_cnt: u32,
  insns: u64,
  license: u64,
  log_level: u32,
  log_size: u32,
  log_buf: u64,
  kern_version: u32,
  prog_flags: u32,
  prog_name: objectName,
  prog_ifindex: u32,
  expected_attach_type: u32,
  prog_btf_fd: u32,
  func_info_rec_size: u32,
  func_info: u64,
  func_info_cnt: u32,
  line_info_rec_size: u32,
  line_info: u64,
  line_info_cnt: u32,
  attach_btf_id: u32,
});

export const testRunAttr = struct({
  prog_fd: u32,
  retval: u32,
  data_size_in: u32,
  data_size_out: u32,
  data_in: u64,
  data_out: u64,
  repeat: u32,
  duration: u32,
  ctx_size_in: u32,
  ctx_size_out: u32,
  ctx_in: u64,
});

export const objectAttr = struct({ pathname: u64, bpf_fd: u32, file_flags: u32 });
export const infoAttr = struct({ bpf_fd: u32, info_len: u32, info: u64 });
export const nextIdAttr = struct({ start_id: u32, next_id: u32 });
export const rawTracepointAttr = struct({ name: u64, prog_fd: u32 });
export const btfLoadAttr = struct({ btf: u64, btf_log_buf: u64, btf_size: u32 });

const linkHeader = { prog_fd: u32, target_fd: u32, attach_type: u32, link_flags: u32 };

export const perfLinkAttr = struct({ ...linkHeader, bpf_cookie: u64 });
export const kprobeMultiAttr = struct({ ...linkHeader, flags: u32, cnt: u32, syms: u64, addrs: u64, cookies: u64 });
export const uprobeMultiAttr = struct({
  ...linkHeader,
  path: u64,
  offsets: u64,
  ref_ctr_offsets: u64,
  cookies: u64,
  cnt: u32,
  flags: u32,
  pid: u32,
});

export const mapInfo = struct({ type: u32, id: u32, key_size: u32, value_size: u32, max_entries: u32 });
export const namedMapInfo = struct({ map: mapInfo, map_flags: u32, name: objectName });
export const programInfo = struct({
  type: u32,
  id: u32,
  unused: bytes(44),
  nr_map_ids: u32,
  map_ids: u64,
  name: objectName,
  alsoUnused: bytes(128),
  recursion_misses: u64,
});

export const LinkType = { RAW_TRACEPOINT: 1, PERF_EVENT: 7, KPROBE_MULTI: 8 } as const;
export const PerfLinkType = { KPROBE: 3, KRETPROBE: 4 } as const;
export const linkInfo = struct({ type: u32, id: u32, prog_id: u32 });
export const rawTracepointLinkInfo = struct({ link: linkInfo, tp_name: u64, tp_name_len: u32 });
export const kprobeMultiLinkInfo = struct({ link: linkInfo, addrs: u64, count: u32, flags: u32, missed: u64 });
export const kprobeLinkInfo = struct({
  link: linkInfo,
  padding: u32,
  perf_type: u32,
  func_name: u64,
  name_len: u32,
  offset: u32,
  addr: u64,
  missed: u64,
});
