/** Attaches a loaded program to its hook. */
import { Cleanup, closingAfter } from "../../../common/cleanup.ts";
import { errnoOf, HitctlError } from "../../../common/errors.ts";
import type { BpfObject, ProgramKind } from "../../../sys/kernel/bpf.ts";
import * as sys from "../../../sys/kernel/bpf-links.ts";
import type { Kernel, TypedTracepoint } from "../kernel.ts";
import type { Hook, HookOf, ProbeSite } from "../probes/hook.ts";

/** Takes each link as it is made, so that a failure halfway leaks none. */
export interface LinkCollector {
  links: BpfObject[];
  /** The events of the sites that take no probe. */
  leftOut: string[];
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
      if (hook.session) return { type: "KPROBE", attachType: "TRACE_UPROBE_SESSION" };
      return { type: "KPROBE", attachType: hook.multi ? "TRACE_UPROBE_MULTI" : undefined };
  }
}

export const linksNeeded = (hook: Hook): number => ("sites" in hook && !hook.multi ? hook.sites.length : 1);

/** Leaves out a site that the kernel refused, or fails if it was asked for by name. */
function giveUpOn({ event, optional }: ProbeSite, cause: unknown, into: LinkCollector): void {
  if (optional) return void into.leftOut.push(event.name);
  const why = errnoOf(cause) === "EILSEQ" ? "no instruction starts there" : `it answered ${errnoOf(cause)}`;
  throw new HitctlError("KERNEL_REFUSED", `the kernel cannot probe ${event.name}: ${why}`, {
    hint: "some instructions and some parts of the kernel take no probe; choose a place nearby, such as a caller",
    cause,
  });
}

const SITE_ERRNOS = ["ENOTSUPP", "EOPNOTSUPP", "ENOEXEC", "EINVAL", "EILSEQ", "ENOENT", "EBUSY", "EADDRNOTAVAIL"];

function linkEach<S extends ProbeSite>(
  sites: S[],
  into: LinkCollector,
  link: (site: S, cookie: number) => BpfObject,
): void {
  sites.forEach((site, cookie) => {
    try {
      into.links.push(link(site, cookie));
    } catch (error) {
      if (!SITE_ERRNOS.includes(errnoOf(error) ?? "")) throw error;
      giveUpOn(site, error, into);
    }
  });
}

/** With a `pid`, which needs a hook that is not `multi`, the probes go into that process alone. */
export function linkUserCode(program: BpfObject, hook: HookOf<"uprobe">, into: LinkCollector, pid?: number): void {
  const { file, sites, returns, multi, session } = hook;
  const ends = session ? "both" : returns ? "return" : "entry";
  /** Links a range of sites at once, halving it to find those that take no probe. */
  function linkRange(first: number, end: number): void {
    try {
      into.links.push(sys.linkUprobes(program, file.path, sites.slice(first, end), ends, first));
    } catch (error) {
      if (errnoOf(error) !== "ENOTSUPP" && errnoOf(error) !== "ENOEXEC") throw error;
      if (end - first === 1) return giveUpOn(sites[first] as ProbeSite, error, into);
      const middle = (first + end) >> 1;
      linkRange(first, middle);
      linkRange(middle, end);
    }
  }
  // The kernel decodes a probed instruction once, in the mode of the first process that maps it.
  closingAfter(sites[0]?.is32Bit ? new Cleanup() : sys.mapForProbing(file.path, sites), () => {
    if (multi) linkRange(0, sites.length);
    else linkEach(sites, into, (site, cookie) => sys.linkUprobe(program, file.path, site, { returns, cookie, pid }));
  });
}

export function linkProgram(program: BpfObject, hook: Hook, into: LinkCollector): void {
  if (hook.kind === "uprobe") return linkUserCode(program, hook, into);
  if (hook.kind === "kprobe") {
    const { sites, returns, multi } = hook;
    if (!multi) return linkEach(sites, into, (site, cookie) => sys.linkKprobe(program, site, returns, cookie));
    const symbols = sites.map(({ symbol }) => symbol ?? "");
    into.links.push(sys.linkKprobes(program, symbols, returns));
  } else if (hook.kind === "tracepoint") {
    into.links.push(sys.linkTracepoint(program, hook.id));
  } else {
    into.links.push(sys.linkDirectly(program, hook.kind === "raw-tracepoint" ? hook.event.shortName : undefined));
  }
}
