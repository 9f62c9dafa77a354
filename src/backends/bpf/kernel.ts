import { readFileSync } from "node:fs";
import { BtfKind } from "../../abi/btf.ts";
import { registerLayouts, type RegisterLayout } from "../../abi/trace-registers.ts";
import type { BackendContext } from "../../counting/backend.ts";
import { cached } from "../../common/cache.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { Btf } from "../../symbols/btf.ts";
import { bootId } from "../../sys/kernel/boot.ts";
import { readProc } from "../../sys/proc.ts";
import { abilitiesOf, tryOpenLoop, type Abilities } from "./abilities.ts";

const BTF_PATH = "/sys/kernel/btf/vmlinux";

/** Raise it when abilities.ts changes, so that its cached answers are not taken. */
const ABILITIES_VERSION = 1;

const members = [
  "task_struct.thread_info",
  "task_struct.group_leader",
  "task_struct.real_parent",
  "task_struct.thread_pid",
  "task_struct.tgid",
  "task_struct.comm",
  "task_struct.prio",
  "task_struct.static_prio",
  "task_struct.start_boottime",
  "task_struct.mm",
  "task_struct.bpf_storage",
  "task_struct.cred",
  "cred.uid",
  "mm_struct.env_end",
  "pid.level",
  "pid.numbers",
  "pid_namespace.ns",
  "ns_common.inum",
] as const;

/** These members are measured only where `lookupsMayFail`. */
const storageMembers = [
  "bpf_local_storage.list",
  "bpf_local_storage_elem.snode",
  "bpf_local_storage_elem.sdata",
  "bpf_local_storage_data.data",
] as const;

/** What only user probes, units and containers need. A kernel may lack any of these, or have one of several. */
const optionalMembers = [
  "task_struct.utask",
  "task_struct.flags",
  "task_struct.children",
  "task_struct.sibling",
  "task_struct.files",
  "task_struct.ptrace",
  "task_struct.signal",
  "task_struct.cgroups",
  "signal_struct.pids",
  "signal_struct.nr_threads",
  "uprobe_task.depth",
  "mm_struct.exe_file",
  "files_struct.fdt",
  "fdtable.fd",
  "file.f_inode",
  "file.f_path",
  "file.private_data",
  "inode.i_sb",
  "inode.i_size",
  "inode.i_mtime",
  "inode.__i_mtime",
  "inode.i_mtime_sec",
  "super_block.s_magic",
  "dentry.d_name",
  "dentry.d_parent",
  "dentry.d_seq",
  "mount.mnt",
  "mount.mnt_parent",
  "mount.mnt_mountpoint",
  "css_set.dfl_cgrp",
  "cgroup.root",
  "cgroup.kn",
  "cgroup.level",
  "cgroup_root.hierarchy_id",
  "kernfs_node.name",
  "kernfs_node.id",
  "kernfs_node.parent",
  "kernfs_node.__parent",
] as const;

/** What only paths, peers, a process's texts and stacks need. They are measured when a program first asks for one. */
const valueMembers = [
  "task_struct.fs",
  "fs_struct.root",
  "fs_struct.pwd",
  "mm_struct.arg_start",
  "mm_struct.arg_end",
  "mm_struct.start_stack",
  "fdtable.max_fds",
  "dentry.d_op",
  "dentry.d_sb",
  "dentry.d_inode",
  "dentry.d_hash",
  "dentry_operations.d_dname",
  "inode.i_private",
  "ns_common.ops",
  "proc_ns_operations.name",
  "socket.state",
  "socket.sk",
  "sock_common.skc_family",
  "sock_common.skc_state",
  "sock_common.skc_dport",
  "sock_common.skc_daddr",
  "sock_common.skc_v6_daddr",
  "unix_sock.peer",
  "unix_sock.addr",
  "unix_address.len",
  "unix_address.name",
  "mm_struct.mm_mt",
  "mm_struct.start_code",
  "maple_tree.ma_root",
  "maple_range_64.pivot",
  "maple_range_64.slot",
  "maple_arange_64.pivot",
  "maple_arange_64.slot",
  "vm_area_struct.vm_start",
  "vm_area_struct.vm_end",
  "vm_area_struct.vm_mm",
  "vm_area_struct.vm_flags",
  "vm_area_struct.vm_ops",
  "vm_area_struct.vm_pgoff",
  "vm_area_struct.vm_file",
  "vm_area_struct.vm_private_data",
  "inode.i_ino",
  "inode.i_mtime_nsec",
  "super_block.s_dev",
  "uprobe_task.return_instances",
  "return_instance.stack",
  "return_instance.orig_ret_vaddr",
  "return_instance.next",
  "task_struct.pending",
  "sigpending.signal",
] as const;

export const typedTracepoints = ["sys_enter", "sys_exit", "sched_process_fork", "sched_process_exec"] as const;

export type Member = (typeof members | typeof storageMembers)[number];
export type OptionalMember = (typeof optionalMembers)[number];
export type ValueMember = (typeof valueMembers)[number];
export type TypedTracepoint = (typeof typedTracepoints)[number];

/** What programs need to know of the running kernel. */
export interface Kernel extends Abilities {
  registers: RegisterLayout;
  offsets: Record<Member | "compatFlag", number> & Partial<Record<OptionalMember, number>>;
  tracepointIds: Record<TypedTracepoint, number>;
  forValues(): ValueFacts;
}

export interface ValueFacts {
  offsets: Partial<Record<ValueMember, number>>;
  /** The ids of the function that makes any address readable without a helper, and of a struct that begins with a word. */
  cast?: { function: number; type: number };
  takesOpenLoops: boolean;
}

const unavailable = (message: string, hint: string): HitctlError =>
  new HitctlError("BACKEND_UNAVAILABLE", message, { hint });

export function registerLayout(): RegisterLayout {
  const layout = process.platform === "linux" ? registerLayouts[process.arch] : undefined;
  if (layout) return layout();
  throw unavailable(
    `the bpf back end does not run on ${process.platform} (${process.arch})`,
    "it needs Linux on x86-64 or arm64",
  );
}

let types: Btf | undefined;

export function kernelTypes(): Btf {
  const file = types ? undefined : unlessErrno(["ENOENT"], () => readFileSync(BTF_PATH));
  if (file) types = new Btf(file);
  if (types) return types;
  throw unavailable(`the kernel does not describe its types in ${BTF_PATH}`, "use one with CONFIG_DEBUG_INFO_BTF=y");
}

function required(found: number | undefined, what: string): number {
  if (found !== undefined) return found;
  throw unavailable(`this kernel has no ${what}`, "use one with CONFIG_BPF_EVENTS=y and CONFIG_FTRACE_SYSCALLS=y");
}

function memberFinder(btf: Btf): (path: string) => number | undefined {
  const structIds = new Map<string, number>();
  return (path) => {
    const [struct = "", member = ""] = path.split(".");
    const id = structIds.get(struct) ?? btf.find(BtfKind.STRUCT, struct) ?? 0;
    structIds.set(struct, id);
    return btf.memberOffset(id, member);
  };
}

function measureForValues(): ValueFacts {
  const btf = kernelTypes();
  const findMember = memberFinder(btf);
  const offsets = Object.fromEntries(valueMembers.map((path) => [path, findMember(path)]));
  const [cast, type] = [btf.find(BtfKind.FUNC, "bpf_rdonly_cast"), btf.find(BtfKind.STRUCT, "timespec64")];
  return { offsets, cast: cast && type ? { function: cast, type } : undefined, takesOpenLoops: tryOpenLoop() };
}

function measure(registers: RegisterLayout): Omit<Kernel, "registers" | "forValues"> {
  const btf = kernelTypes();
  const abilities = abilitiesOf(btf);
  const needed = [...members, ...(abilities.lookupsMayFail ? storageMembers : [])];
  const findMember = memberFinder(btf);
  const offsetOf = (path: string): number => required(findMember(path), path);
  const optional = Object.fromEntries(optionalMembers.map((path) => [path, findMember(path)]));
  const idOf = (name: string): number => required(btf.find(BtfKind.TYPEDEF, `btf_trace_${name}`), `tracepoint ${name}`);
  const offsets = Object.fromEntries(needed.map((path) => [path, offsetOf(path)])) as Record<Member, number>;
  const compatFlag = offsets["task_struct.thread_info"] + offsetOf(`thread_info.${registers.compatFlag.member}`);
  const tracepointIds = Object.fromEntries(typedTracepoints.map((name) => [name, idOf(name)]));
  return {
    ...abilities,
    offsets: { ...optional, ...offsets, compatFlag },
    tracepointIds: tracepointIds as Kernel["tracepointIds"],
  };
}

let described: Kernel | undefined;

/** Reading BTF would be a quarter of `run`'s start-up, so the result is cached for as long as this boot lasts. */
export function describeKernel(context: BackendContext): Kernel {
  if (described) return described;
  const registers = registerLayout();
  const validFor = [
    bootId(),
    ABILITIES_VERSION,
    ...members,
    ...storageMembers,
    ...optionalMembers,
    ...typedTracepoints,
  ].join();
  const directory = bootId() === undefined ? undefined : (): string => context.ownDirectory();
  let facts: ValueFacts | undefined;
  const forValues = (): ValueFacts =>
    (facts ??= cached(
      directory,
      "kernel-values",
      [bootId(), ABILITIES_VERSION, ...valueMembers].join(),
      measureForValues,
    ));
  described = { registers, forValues, ...cached(directory, "kernel", validFor, () => measure(registers)) };
  return described;
}

/**
 * Whether programs for the kernel that has been described can loop without the verifier counting the rounds, and cast
 * addresses. Both need the JIT compiler, which may be switched off at any time.
 */
export const hasOpenLoops = (): boolean =>
  described?.forValues().takesOpenLoops === true && readProc("sys/net/core/bpf_jit_enable", "latin1")?.trim() !== "0";
