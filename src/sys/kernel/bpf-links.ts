/** Links, which attach a loaded program. A program tells its probes apart by their cookies. */
import { existsSync, openSync, readFileSync } from "node:fs";
import * as abi from "../../abi/bpf.ts";
import { assemble } from "../../abi/bpf-assembler.ts";
import { exit, mov } from "../../abi/bpf-instructions.ts";
import { untilNul, type InputOf } from "../../abi/layout.ts";
import { MAP_PRIVATE, PROT_READ } from "../../abi/linux.ts";
import type { perfEventAttr } from "../../abi/perf-event.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { errnoOf } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { addressOf, call, callLong, cString } from "../ffi.ts";
import { openPerfEvent } from "../perf/event.ts";
import { bpf, BpfObject, loadProgram } from "./bpf.ts";
import { onlineCpus } from "./cpus.ts";
import { PerfType } from "../../abi/perf-event-names.ts";

export interface KprobeLocation {
  /** Without a symbol, `offset` is an address. */
  symbol?: string;
  offset: bigint;
}

/** Offsets into a file. */
export interface UprobeLocation {
  offset: bigint;
  semaphore: bigint;
}

const typeFile = (probe: "kprobe" | "uprobe"): string => `/sys/bus/event_source/devices/${probe}/type`;
export const perfTypeOf = (probe: "kprobe" | "uprobe"): number => Number(readFileSync(typeFile(probe), "latin1"));
export const kernelHas = (probe: "kprobe" | "uprobe"): boolean => existsSync(typeFile(probe));

const addressOfWords = (words: bigint[]): bigint => addressOf(Buffer.from(BigUint64Array.from(words).buffer));

/** To a raw tracepoint or, without a name, to the BTF id that the program was loaded for. */
export function linkDirectly(program: BpfObject, tracepoint?: string): BpfObject {
  const name = tracepoint === undefined ? 0 : addressOf(cString(tracepoint));
  return new BpfObject(bpf("RAW_TRACEPOINT_OPEN", abi.rawTracepointAttr.encode({ name, prog_fd: program.fd })));
}

/** The event is opened on one CPU or for one process, but its program runs on all CPUs. The link keeps the event alive. */
function linkThroughPerf(
  program: BpfObject,
  attributes: InputOf<typeof perfEventAttr>,
  cookie: number | bigint = 0,
  pid = -1,
): BpfObject {
  const attr = { prog_fd: program.fd, attach_type: abi.AttachType.PERF_EVENT, bpf_cookie: cookie };
  return closingAfter(openPerfEvent(attributes, { pid, cpu: pid < 0 ? (onlineCpus()[0] ?? 0) : -1 }), ({ fd }) => {
    return new BpfObject(bpf("LINK_CREATE", abi.perfLinkAttr.encode({ ...attr, target_fd: fd })));
  });
}

export const linkTracepoint = (program: BpfObject, id: number): BpfObject =>
  linkThroughPerf(program, { type: PerfType.TRACEPOINT, config: id });

export function linkKprobe(program: BpfObject, at: KprobeLocation, returns: boolean, cookie: number): BpfObject {
  const config1 = at.symbol === undefined ? 0 : addressOf(cString(at.symbol));
  const attributes = { type: perfTypeOf("kprobe"), config: Number(returns), config1, config2: at.offset };
  return linkThroughPerf(program, attributes, cookie);
}

/** With a `pid`, the probe goes into that process alone, and the pid is the high half of the cookie. */
export function linkUprobe(
  program: BpfObject,
  path: string,
  at: UprobeLocation,
  { returns, cookie, pid }: { returns: boolean; cookie: number; pid?: number },
): BpfObject {
  const config = (at.semaphore << 32n) | BigInt(returns);
  const attributes = { type: perfTypeOf("uprobe"), config, config1: addressOf(cString(path)), config2: at.offset };
  return linkThroughPerf(program, attributes, (BigInt(pid ?? 0) << 32n) | BigInt(cookie), pid);
}

/** One link for all, with cookies from 0 up. */
export function linkKprobes(program: BpfObject, symbols: readonly string[], returns: boolean): BpfObject {
  const names = symbols.map(cString);
  let next = addressOf(Buffer.concat(names));
  const addresses = names.map(({ length }) => (next += BigInt(length)) - BigInt(length));
  const attr = abi.kprobeMultiAttr.encode({
    prog_fd: program.fd,
    attach_type: abi.AttachType.TRACE_KPROBE_MULTI,
    flags: returns ? abi.BPF_F_MULTI_RETURN : 0,
    cnt: symbols.length,
    syms: addressOfWords(addresses),
    cookies: addressOfWords(symbols.map((_, cookie) => BigInt(cookie))),
  });
  return new BpfObject(bpf("LINK_CREATE", attr));
}

/** One link for all, with cookies from `first` up. */
export function linkUprobes(
  program: BpfObject,
  path: string,
  at: UprobeLocation[],
  ends: "entry" | "return" | "both",
  first = 0,
): BpfObject {
  const attr = abi.uprobeMultiAttr.encode({
    prog_fd: program.fd,
    attach_type: abi.AttachType[ends === "both" ? "TRACE_UPROBE_SESSION" : "TRACE_UPROBE_MULTI"],
    path: addressOf(cString(path)),
    offsets: addressOfWords(at.map(({ offset }) => offset)),
    ref_ctr_offsets: addressOfWords(at.map(({ semaphore }) => semaphore)),
    cookies: addressOfWords(at.map((_, i) => BigInt(first + i))),
    cnt: at.length,
    flags: ends === "return" ? abi.BPF_F_MULTI_RETURN : 0,
  });
  return new BpfObject(bpf("LINK_CREATE", attr));
}

/** A kernel that has uprobe sessions gets as far as finding that the root directory is no file to probe. */
export function hasUprobeSessions(): boolean {
  try {
    const kind = { type: "KPROBE", attachType: "TRACE_UPROBE_SESSION" } as const;
    const program = loadProgram("trial", kind, assemble([mov("r0", 0), exit()]));
    closingAfter(program, () => linkUprobes(program, "/", [{ offset: 0n, semaphore: 0n }], "both").close());
    return true;
  } catch (error) {
    return errnoOf(error) === "EBADF";
  }
}

/**
 * The kernel looks at a probed instruction only once some process maps it, and if it finds then that it cannot probe
 * it, tells nobody. While this mapping of the locations is open, linking fails instead.
 */
export function mapForProbing(path: string, at: readonly UprobeLocation[]): { close(): void } {
  const size = at.reduce((end, { offset }) => (offset >= end ? offset + 1n : end), 1n);
  return closingAfter(new Descriptor(openSync(path, "r")), ({ fd }) => mapPrivately(fd, size, 0n));
}

export function mapPrivately(fd: number, size: bigint, offset: bigint): { address: bigint; close(): void } {
  const address = callLong("mmap", 0, size, PROT_READ, MAP_PRIVATE, fd, offset);
  return { address, close: () => void call("munmap", address, size) };
}

/** Undefined for a link to anything but a raw tracepoint. */
export function tracepointOf(link: BpfObject): string | undefined {
  if (link.info(abi.linkInfo).type !== abi.LinkType.RAW_TRACEPOINT) return undefined;
  const name = Buffer.alloc(256);
  link.info(abi.rawTracepointLinkInfo, { tp_name: addressOf(name), tp_name_len: name.length });
  return untilNul(name).toString();
}

/** A program does not run inside itself, nor one on a perf event inside any other. */
export const programSkips = (program: BpfObject): bigint => program.info(abi.programInfo).recursion_misses;

/** A kprobe does not fire inside another, nor a kretprobe when too many calls are under way. */
export function linkSkips(link: BpfObject): bigint {
  const { type } = link.info(abi.linkInfo);
  if (type === abi.LinkType.KPROBE_MULTI) return link.info(abi.kprobeMultiLinkInfo).missed;
  if (type !== abi.LinkType.PERF_EVENT) return 0n;
  const { perf_type, missed } = link.info(abi.kprobeLinkInfo);
  return perf_type === abi.PerfLinkType.KPROBE || perf_type === abi.PerfLinkType.KRETPROBE ? missed : 0n;
}
