/** What /proc says. An answer is undefined or empty where a file is missing or hidden, or its process has gone. */
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { unlessErrno } from "../common/errors.ts";

const ifVisible = <T>(read: () => T): T | undefined => unlessErrno(["ENOENT", "ESRCH", "EACCES", "EPERM"], read);

/** A file under /proc. As latin1, any bytes survive. */
export const readProc = (path: string, encoding: "latin1" | "utf8" = "latin1"): string | undefined =>
  ifVisible(() => readFileSync(`/proc/${path}`, encoding));

/** The target of a link under /proc, as latin1. The kernel gives none of more than a page. */
export const readProcLink = (path: string): string | undefined =>
  unlessErrno(["ENAMETOOLONG"], () => ifVisible(() => readlinkSync(`/proc/${path}`, "latin1")));

const idsIn = (directory: string): number[] =>
  (ifVisible(() => readdirSync(directory)) ?? []).map(Number).filter(Number.isInteger);

export const allPids = (): number[] => idsIn("/proc");

export const threadsOf = (pid: number): number[] => idsIn(`/proc/${pid}/task`);

/** Such as `pid:[4026531836]`. */
export const namespaceOf = (pid: number | "self", kind: "pid" | "mnt" | "user" | "ipc" | "time"): string | undefined =>
  readProcLink(`${pid}/ns/${kind}`);

/** This process's number for the one that is `pid` in the PID namespace `namespace`; undefined if it sees none. */
export function translatePid(pid: number, namespace: string): number | undefined {
  if (namespace === namespaceOf("self", "pid")) return pid;
  const ownNumber = (seen: number): number => Number(statusField(readProc(`${seen}/status`), "NSpid").at(-1));
  return allPids().find((seen) => namespaceOf(seen, "pid") === namespace && ownNumber(seen) === pid);
}

export interface CodeMapping {
  start: bigint;
  end: bigint;
  offset: bigint;
  device: string;
  inode: string;
  /** Empty for anonymous memory, and in brackets for the kernel's own mappings. */
  path: string;
}

export interface MemoryMapping extends CodeMapping {
  /** Such as `r-xp`. */
  permissions: string;
}

/** A process's executable mappings. */
export const codeMappings = (pid: number | "self", encoding?: "utf8"): CodeMapping[] =>
  mappingsOf(pid, encoding, "..x.");

/** In the order of their addresses. `wanted` is a pattern for their permissions. */
export function mappingsOf(pid: number | "self", encoding?: "utf8", wanted = "...."): MemoryMapping[] {
  const line = new RegExp(`^(\\w+)-(\\w+) (${wanted}) (\\w+) (\\S+) (\\d+) *(.*)$`, "gm");
  const lines = (readProc(`${pid}/maps`, encoding) ?? "").matchAll(line);
  return [...lines].map(([, start, end, permissions = "", offset, device = "", inode = "", path = ""]) => ({
    permissions,
    start: BigInt(`0x${start}`),
    end: BigInt(`0x${end}`),
    offset: BigInt(`0x${offset}`),
    device,
    inode,
    path: path.replaceAll("\\012", "\n"),
  }));
}

export const vdsoOf = (pid: number | "self"): CodeMapping | undefined =>
  codeMappings(pid).find(({ path }) => path === "[vdso]");

/** One more than the highest descriptor that this process can get. */
export const descriptorLimit = (): number =>
  Number(/^Max open files +(\d+)/m.exec(readProc("self/limits") ?? "")?.[1] ?? Infinity);

/** The words of one line of a /proc status file. */
export const statusField = (status: string | undefined, name: string): string[] =>
  new RegExp(`^${name}:\\s*(.*)$`, "m")
    .exec(status ?? "")?.[1]
    ?.trim()
    .split(/\s+/) ?? [];

/** Whether one of the masks in a /proc status file, such as SigIgn or CapEff, has a bit set. */
export const statusBit = (status: string | undefined, name: string, bit: number): boolean =>
  ((BigInt(`0x${statusField(status, name)[0] ?? 0}`) >> BigInt(bit)) & 1n) === 1n;

export interface ProcStat {
  /** One letter, such as R for running or Z for a zombie. */
  state: string;
  ppid: number;
  /** Clock ticks that its collected children, and theirs, have spent in the kernel. */
  childrenKernelTicks: number;
  /** The kernel's own priority less 100. */
  priority: number;
  nice: number;
  threads: number;
  /** Clock ticks from boot to its start. With the pid, this tells a process from a later one that has the same pid. */
  startTicks: number;
  /** The CPU that the process last ran on. */
  processor: number;
  /** As waitpid would give it; 0 until the process begins to end. */
  waitStatus: number;
}

/** /proc/PID/stat, or with `PID/task/TID` one thread's. Undefined if the process has gone or is hidden. */
export function readStat(pid: number | string): ProcStat | undefined {
  const text = readProc(`${pid}/stat`);
  if (!text) return undefined;
  // The second column is the command's name in parentheses, which may itself hold spaces and parentheses.
  const [state = "", ...rest] = text.slice(text.lastIndexOf(")") + 2).split(" ");
  const column = (numberInManual: number): number => Number(rest[numberInManual - 4]);
  return {
    state,
    ppid: column(4),
    childrenKernelTicks: column(17),
    priority: column(18),
    nice: column(19),
    threads: column(20),
    startTicks: column(22),
    processor: column(39),
    waitStatus: column(52),
  };
}

let ownProcName: string | undefined;
const procSelf = (): string => (ownProcName ??= unlessErrno(["ENOENT"], () => readlinkSync("/proc/self")) ?? "");

/** Whether /proc is mounted and numbers processes as this PID namespace does. */
export const procMatchesPids = (): boolean => procSelf() === String(process.pid);

/** The children that some threads of a process have started, by default all of them. */
function childrenInProc(pid: number, threads = threadsOf(pid)): number[] {
  const lists = threads.flatMap((tid) => readProc(`${pid}/task/${tid}/children`) ?? []);
  if (lists.length > 0) return lists.join(" ").split(" ").filter(Boolean).map(Number);
  // A kernel without CONFIG_PROC_CHILDREN.
  return allPids().filter((other) => readStat(other)?.ppid === pid);
}

export const childrenOf = (pid: number): number[] => childrenInProc(pid);

/** The main thread's children, ended or not; undefined without /proc. */
export function ownChildren(): number[] | undefined {
  if (procSelf() === "") return undefined;
  const pids = childrenInProc(Number(procSelf()), [Number(procSelf())]);
  if (procMatchesPids()) return pids;
  const depth = statusField(readProc("self/status"), "NSpid").length - 1;
  return pids.flatMap((pid) => statusField(readProc(`${pid}/status`), "NSpid")[depth] ?? []).map(Number);
}
