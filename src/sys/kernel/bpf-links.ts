/** Links, which attach a loaded program. A program tells its probes apart by their cookies. */
import { existsSync, openSync, readFileSync } from "node:fs";
import * as abi from "../../abi/bpf.ts";
import type { InputOf } from "../../abi/layout.ts";
import { MAP_PRIVATE, PROT_READ } from "../../abi/linux.ts";
import type { perfEventAttr } from "../../abi/perf-event.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { Descriptor } from "../descriptor.ts";
import { addressOf, call, callLong, cString } from "../ffi.ts";
import { openPerfEvent } from "../perf/event.ts";
import { bpf, BpfObject } from "./bpf.ts";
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

/** The event is opened on one CPU, but its program runs on all. The link keeps the event alive. */
function linkThroughPerf(program: BpfObject, attributes: InputOf<typeof perfEventAttr>, cookie = 0): BpfObject {
  const attr = { prog_fd: program.fd, attach_type: abi.AttachType.PERF_EVENT, bpf_cookie: cookie };
  return closingAfter(openPerfEvent(attributes, { pid: -1, cpu: onlineCpus()[0] ?? 0 }), ({ fd }) => {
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

export function linkUprobe(
  program: BpfObject,
  path: string,
  at: UprobeLocation,
  returns: boolean,
  cookie: number,
): BpfObject {
  const config = (at.semaphore << 32n) | BigInt(returns);
  const attributes = { type: perfTypeOf("uprobe"), config, config1: addressOf(cString(path)), config2: at.offset };
  return linkThroughPerf(program, attributes, cookie);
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
  returns: boolean,
  first = 0,
): BpfObject {
  const attr = abi.uprobeMultiAttr.encode({
    prog_fd: program.fd,
    attach_type: abi.AttachType.TRACE_UPROBE_MULTI,
    path: addressOf(cString(path)),
    offsets: addressOfWords(at.map(({ offset }) => offset)),
    ref_ctr_offsets: addressOfWords(at.map(({ semaphore }) => semaphore)),
    cookies: addressOfWords(at.map((_, i) => BigInt(first + i))),
    cnt: at.length,
    flags: returns ? abi.BPF_F_MULTI_RETURN : 0,
  });
  return new BpfObject(bpf("LINK_CREATE", attr));
}

/**
 * The kernel looks at a probed instruction only once some process maps it, and if it finds then that it cannot probe
 * it, tells nobody. While this mapping of the locations is open, linking fails instead.
 */
export function mapForProbing(path: string, at: readonly UprobeLocation[]): { close(): void } {
  const size = at.reduce((end, { offset }) => (offset >= end ? offset + 1n : end), 1n);
  const file = new Descriptor(openSync(path, "r"));
  const address = closingAfter(file, ({ fd }) => callLong("mmap", 0, size, PROT_READ, MAP_PRIVATE, fd, 0));
  return { close: () => void call("munmap", address, size) };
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
