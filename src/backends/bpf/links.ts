/** Attaches a loaded program to its hook. */
import { closeSync, openSync, readFileSync } from "node:fs";
import {
  AttachType,
  BPF_F_MULTI_RETURN,
  kprobeMultiAttr,
  perfLinkAttr,
  rawTracepointAttr,
  uprobeMultiAttr,
} from "../../abi/bpf.ts";
import type { InputOf } from "../../abi/layout.ts";
import { PerfType, type perfEventAttr } from "../../abi/perf-event.ts";
import { errnoOf, HitctlError } from "../../common/errors.ts";
import { bpf, BpfObject, type ProgramKind } from "../../sys/kernel/bpf.ts";
import { onlineCpus } from "../../sys/kernel/cpus.ts";
import { addressOf, call, callLong, cString } from "../../sys/ffi.ts";
import { openPerfEvent } from "../../sys/perf/event.ts";
import type { Kernel, TypedTracepoint } from "./kernel.ts";
import type { Hook, HookOf, Site } from "./probes/hook.ts";

export interface LinkCollector {
  add(link: BpfObject): void;
  leaveOut(site: Site): void;
}

export const typedProgramKind = (tracepoint: TypedTracepoint, kernel: Kernel): ProgramKind => ({
  type: "TRACING",
  attachType: "TRACE_RAW_TP",
  btfId: kernel.tracepointIds[tracepoint],
});

export function programKindOf(hook: Hook, kernel: Kernel): ProgramKind {
  switch (hook.kind) {
    case "syscall":
      return typedProgramKind(`sys_${hook.phase}`, kernel);
    case "raw-tracepoint":
      return { type: "RAW_TRACEPOINT" };
    case "tracepoint":
      return { type: "TRACEPOINT" };
    case "fentry":
      return { type: "TRACING", attachType: "TRACE_FENTRY", btfId: hook.btfId };
    case "kprobe":
      return { type: "KPROBE", attachType: hook.multi ? "TRACE_KPROBE_MULTI" : undefined };
    case "uprobe":
      return { type: "KPROBE", attachType: hook.multi ? "TRACE_UPROBE_MULTI" : undefined };
  }
}

export const linksNeeded = (hook: Hook): number => ("sites" in hook && !hook.multi ? hook.sites.length : 1);

/** Without a name, attaches to the BTF id that the program was loaded for. */
export function linkDirectly(program: BpfObject, tracepoint?: string): BpfObject {
  const name = tracepoint === undefined ? 0 : addressOf(cString(tracepoint));
  return new BpfObject(bpf("RAW_TRACEPOINT_OPEN", rawTracepointAttr.encode({ name, prog_fd: program.fd })));
}

/** The event is opened on one CPU, but its program runs on all. The link keeps the event alive. */
function linkThroughPerf(program: BpfObject, attributes: InputOf<typeof perfEventAttr>, cookie = 0): BpfObject {
  const event = openPerfEvent(attributes, { pid: -1, cpu: onlineCpus()[0] ?? 0 });
  try {
    const attr = { prog_fd: program.fd, target_fd: event.fd, attach_type: AttachType.PERF_EVENT, bpf_cookie: cookie };
    return new BpfObject(bpf("LINK_CREATE", perfLinkAttr.encode(attr)));
  } finally {
    event.close();
  }
}

const eventSourceType = (source: "kprobe" | "uprobe"): number =>
  Number(readFileSync(`/sys/bus/event_source/devices/${source}/type`, "latin1"));

const addressOfWords = (words: bigint[]): bigint => addressOf(Buffer.from(BigUint64Array.from(words).buffer));

function refusedSite({ event }: Site, cause: unknown): HitctlError {
  const errno = errnoOf(cause);
  const why = errno === "EILSEQ" ? "no instruction starts there" : `it answered ${errno}`;
  return new HitctlError("KERNEL_REFUSED", `the kernel cannot probe ${event.name}: ${why}`, {
    hint: "some instructions and some parts of the kernel take no probe; choose a place nearby, such as a caller",
    cause,
  });
}

/** Leaves out a site that the kernel refused, or fails if it was asked for by name. */
function giveUpOn(site: Site, error: unknown, links: LinkCollector): void {
  if (!site.optional) throw refusedSite(site, error);
  links.leaveOut(site);
}

const SITE_ERRNOS = ["ENOTSUPP", "EOPNOTSUPP", "ENOEXEC", "EINVAL", "EILSEQ", "ENOENT", "EBUSY", "EADDRNOTAVAIL"];

function linkEach<S extends Site>(
  program: BpfObject,
  sites: readonly S[],
  attributesOf: (site: S) => InputOf<typeof perfEventAttr>,
  links: LinkCollector,
): void {
  sites.forEach((site, cookie) => {
    try {
      links.add(linkThroughPerf(program, attributesOf(site), cookie));
    } catch (error) {
      if (!SITE_ERRNOS.includes(errnoOf(error) ?? "")) throw error;
      giveUpOn(site, error, links);
    }
  });
}

function linkKprobes(program: BpfObject, { sites, returns, multi }: HookOf<"kprobe">, links: LinkCollector): void {
  if (!multi) {
    const source = { type: eventSourceType("kprobe"), config: Number(returns) };
    const attributesOf = ({ symbol, offset }: (typeof sites)[number]): InputOf<typeof perfEventAttr> => ({
      ...source,
      config1: symbol === undefined ? 0 : addressOf(cString(symbol)),
      config2: offset,
    });
    return linkEach(program, sites, attributesOf, links);
  }
  const names = sites.map(({ symbol }) => cString(symbol ?? ""));
  let next = addressOf(Buffer.concat(names));
  const addresses = names.map(({ length }) => (next += BigInt(length)) - BigInt(length));
  const attr = kprobeMultiAttr.encode({
    prog_fd: program.fd,
    attach_type: AttachType.TRACE_KPROBE_MULTI,
    flags: returns ? BPF_F_MULTI_RETURN : 0,
    cnt: sites.length,
    syms: addressOfWords(addresses),
    cookies: addressOfWords(sites.map((_, cookie) => BigInt(cookie))),
  });
  links.add(new BpfObject(bpf("LINK_CREATE", attr)));
}

/** Links the sites from `first` up to `end` at once, halving the range to find those that take no probe. */
function linkUprobeRange(
  program: BpfObject,
  hook: HookOf<"uprobe">,
  first: number,
  end: number,
  links: LinkCollector,
): void {
  const sites = hook.sites.slice(first, end);
  const attr = uprobeMultiAttr.encode({
    prog_fd: program.fd,
    attach_type: AttachType.TRACE_UPROBE_MULTI,
    path: addressOf(cString(hook.file.path)),
    offsets: addressOfWords(sites.map(({ offset }) => offset)),
    ref_ctr_offsets: addressOfWords(sites.map(({ semaphore }) => semaphore)),
    cookies: addressOfWords(sites.map((_, i) => BigInt(first + i))),
    cnt: sites.length,
    flags: hook.returns ? BPF_F_MULTI_RETURN : 0,
  });
  try {
    links.add(new BpfObject(bpf("LINK_CREATE", attr)));
  } catch (error) {
    if (errnoOf(error) !== "ENOTSUPP" && errnoOf(error) !== "ENOEXEC") throw error;
    if (sites.length === 1 && sites[0]) return giveUpOn(sites[0], error, links);
    const middle = (first + end) >> 1;
    linkUprobeRange(program, hook, first, middle, links);
    linkUprobeRange(program, hook, middle, end, links);
  }
}

const PROT_READ = 1;
const MAP_PRIVATE = 2;

/**
 * The kernel looks at a probed instruction only once some process maps it, and if it finds then that it cannot probe
 * it, tells nobody. With the file mapped here, attaching fails instead.
 */
function whileMapped({ file, sites }: HookOf<"uprobe">, action: () => void): void {
  const size = sites.reduce((end, { offset }) => (offset >= end ? offset + 1n : end), 1n);
  const fd = openSync(file.path, "r");
  try {
    const address = callLong("mmap", 0, size, PROT_READ, MAP_PRIVATE, fd, 0);
    try {
      action();
    } finally {
      call("munmap", address, size);
    }
  } finally {
    closeSync(fd);
  }
}

function linkUprobes(program: BpfObject, hook: HookOf<"uprobe">, links: LinkCollector): void {
  if (hook.multi) return linkUprobeRange(program, hook, 0, hook.sites.length, links);
  const type = eventSourceType("uprobe");
  const attributesOf = ({ offset, semaphore }: (typeof hook.sites)[number]): InputOf<typeof perfEventAttr> => ({
    type,
    config: (semaphore << 32n) | BigInt(hook.returns),
    config1: addressOf(cString(hook.file.path)),
    config2: offset,
  });
  linkEach(program, hook.sites, attributesOf, links);
}

export function linkProgram(program: BpfObject, hook: Hook, links: LinkCollector): void {
  switch (hook.kind) {
    case "syscall":
    case "fentry":
      return links.add(linkDirectly(program));
    case "raw-tracepoint":
      return links.add(linkDirectly(program, hook.event.shortName));
    case "tracepoint":
      return links.add(linkThroughPerf(program, { type: PerfType.TRACEPOINT, config: hook.id }));
    case "kprobe":
      return linkKprobes(program, hook, links);
    case "uprobe":
      return whileMapped(hook, () => linkUprobes(program, hook, links));
  }
}
