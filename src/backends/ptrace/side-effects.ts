/** The ways in which tracing changes or misses what a command does. Each becomes a caveat that names its cause. */
import { readlinkSync, statSync } from "node:fs";
import { constants } from "node:os";
import { forkCalls } from "../../abi/ptrace.ts";
import type { Caveat, CaveatCode } from "../../counting/caveats.ts";
import { unlessErrno } from "../../common/errors.ts";
import { textFromBytes } from "../../common/text.ts";
import { procMatchesPids, readProc, statusField } from "../../sys/proc.ts";
import type { Call } from "./call.ts";
import { commOf } from "../../targets/processes.ts";
import { isOnNosuidMount, hasFileCapabilities } from "../../sys/child/file-privilege.ts";

const ATTACHING_REQUESTS = [0n, 16n, 0x4206n];
const S_ISUID = 0o4000;
const S_ISGID_EXECUTABLE = 0o2010;
const EPERM = BigInt(constants.errno.EPERM);
const MAX_CAVEATS = 8;

function nameOf(tid: number): string {
  const comm = procMatchesPids() ? commOf(tid) : null;
  return comm ? textFromBytes(comm) : `process ${tid}`;
}

const attempt = <T>(action: () => T): T | undefined =>
  unlessErrno(["ENOENT", "EACCES", "EPERM", "ESRCH", "ENOTDIR"], action);

/** Whether the file would have given nothing to an untraced process either. */
const privilegeIsOff = (path: Buffer): boolean =>
  statusField(readProc("self/status"), "NoNewPrivs")[0] === "1" || isOnNosuidMount(path);

/** What the program that `tid` has just executed asks for, and did not get. */
function withheldPrivilege(tid: number, path: Buffer): string | undefined {
  const file = attempt(() => statSync(path));
  if (!file) return undefined;
  const own = (name: string, column: number): string | undefined =>
    statusField(readProc(`${tid}/status`), name)[column];
  if (file.mode & S_ISUID && own("Uid", 1) !== String(file.uid)) return "is setuid";
  if ((file.mode & S_ISGID_EXECUTABLE) === S_ISGID_EXECUTABLE && own("Gid", 1) !== String(file.gid)) return "is setgid";
  return hasFileCapabilities(path) && /^0+$/.test(own("CapPrm", 0) ?? "") ? "has file capabilities" : undefined;
}

export class SideEffects {
  private readonly found = new Map<string, CaveatCode>();

  caveats(): Caveat[] {
    return [...this.found].map(([message, code]) => ({ code, message }));
  }

  /** `execPath` stands in for /proc/TID/exe, which is closed when the file may not be read. */
  afterExec(tid: number, execPath: Buffer | null): void {
    if (!procMatchesPids()) return;
    const link = Buffer.from(`/proc/${tid}/exe`);
    const target = attempt(() => readlinkSync(link, "buffer"));
    const [path, shown] = target ? [link, target] : [execPath, execPath];
    const withheld = path && withheldPrivilege(tid, path);
    if (!withheld || !shown || privilegeIsOff(path)) return;
    this.altered(`${textFromBytes(shown)} ${withheld}, but ran without that privilege under ptrace`);
  }

  afterReturn(call: Call): void {
    const { syscall, ret, tid } = call;
    if (syscall.name === "ptrace" && ret === -EPERM && ATTACHING_REQUESTS.includes(call.register(0))) {
      this.altered(`${nameOf(tid)} uses ptrace itself, which failed because a process can have only one tracer`);
    } else if (!call.forked && forkCalls.has(syscall.name) && ret !== null && ret > 0n) {
      const cause = `${nameOf(tid)} started a child with CLONE_UNTRACED, as tools that use ptrace do`;
      this.add("not_followed", `${cause}; --backend bpf, as root, follows it`);
    }
  }

  needlessEintr({ tid, syscall }: Call): void {
    const call = `${syscall.name} in ${nameOf(tid)}`;
    this.altered(`${call} failed with EINTR for an ignored signal, which only a traced process receives`);
  }

  unknownAbi(tid: number): void {
    this.add("not_followed", `${nameOf(tid)} made 32-bit calls, which on ${process.arch} only the bpf back end counts`);
  }

  lostTrapHandler(tid: number): void {
    this.altered(`${nameOf(tid)} met a breakpoint while it blocked SIGTRAP, and lost its handler for that signal`);
  }

  stuckAtBreakpoint(tid: number): void {
    this.altered(`${nameOf(tid)} met a breakpoint after its memory was closed to hitctl, and got SIGTRAP`);
  }

  doubtfulHit(tid: number): void {
    this.add("skipped", `${nameOf(tid)} was sent SIGTRAP just at a marker, which may have hidden a hit`);
  }

  notDumpable(tid: number): void {
    const cause = `${nameOf(tid)} is not dumpable, so its memory is closed to hitctl and some probes are not in place`;
    this.add("not_followed", `${cause}; run hitctl as root, with CAP_SYS_PTRACE`);
  }

  unseenReturn(tid: number, name: string): void {
    const cause = `${nameOf(tid)} called ${name} from code that takes no breakpoint, such as a JIT's`;
    this.add("skipped", `${cause}, so some returns were not seen; --backend bpf, as root, sees them`);
  }

  private altered(how: string): void {
    this.add("workload_altered", `${how}; --backend bpf, as root, leaves it alone`);
  }

  private add(code: CaveatCode, message: string): void {
    if (this.found.size < MAX_CAVEATS) this.found.set(message, code);
  }
}
