import { failedDiagnosis, feature, type Diagnosis, type Feature } from "../../counting/diagnosis.ts";
import { release } from "node:os";
import { exit, mov } from "../../abi/bpf-instructions.ts";
import type { BackendContext } from "../../counting/backend.ts";
import { errnoOf, HitctlError } from "../../common/errors.ts";
import { type BpfObject, using } from "../../sys/kernel/bpf.ts";
import { hidesKernel } from "../../sys/kernel/lockdown.ts";
import { tracefsIsReadable, tracefsUnreadable } from "../../sys/kernel/tracefs.ts";
import { ensureUsable, explained, kernelMemoryForbidden, kprobesForbidden } from "./failures.ts";
import { describeKernel, kernelTypes, registerLayout, type Kernel } from "./kernel.ts";
import { abilitiesOf } from "./abilities.ts";
import { loadGenerated } from "./attach/load.ts";
import { bystanders, bystandersText } from "./dispatch/bystanders.ts";
import { Pins } from "./named/pins.ts";
import { typedProgramKind } from "./attach/links.ts";
import { linkKprobes, linkUprobes, kernelHas } from "../../sys/kernel/bpf-links.ts";

const emptyProgram = { name: "trial", generate: () => [mov("r0", 0), exit()] };

function failureOf(trial: () => void): unknown {
  try {
    return trial();
  } catch (error) {
    return error;
  }
}

/** Asks for a link to something that cannot be probed: a kernel with such links objects to the target, not the kind. */
function hasMultiLinks(probe: "kprobe" | "uprobe", kernel: Kernel): boolean {
  const attachType = probe === "kprobe" ? "TRACE_KPROBE_MULTI" : "TRACE_UPROBE_MULTI";
  const link = (program: BpfObject): BpfObject =>
    probe === "kprobe"
      ? linkKprobes(program, ["/"], false)
      : linkUprobes(program, "/", [{ offset: 0n, semaphore: 0n }], "entry");
  const error = failureOf(() =>
    using(loadGenerated(emptyProgram, { type: "KPROBE", attachType }, kernel), link)?.close(),
  );
  return error === undefined || errnoOf(error) === (probe === "kprobe" ? "ESRCH" : "EBADF");
}

function loadsFentry(kernel: Kernel): boolean {
  const kind = { type: "TRACING", attachType: "TRACE_FENTRY", btfId: kernelTypes().functionId("vfs_read") } as const;
  return failureOf(() => loadGenerated(emptyProgram, kind, kernel).close()) === undefined;
}

function features(context: BackendContext, kernel: Kernel): Feature[] {
  const [hasKprobes, isLockedDown] = [kernelHas("kprobe"), hidesKernel()];
  const inWords = ({ message, hint }: HitctlError, separator: string): string => `${message}${separator} ${hint}`;
  const noPins = failureOf(() => new Pins(context).ensureAvailable());
  if (noPins !== undefined && !(noPins instanceof HitctlError)) throw noPins;
  const noTracefs = isLockedDown
    ? inWords(tracefsUnreadable(), ";")
    : `by whole name only: ${tracefsUnreadable().hint}`;
  const noKprobes = hasKprobes ? kprobesForbidden().message : "use a kernel with CONFIG_KPROBE_EVENTS=y";
  const noUprobes = "use a kernel with CONFIG_UPROBE_EVENTS=y";
  const noFentry = "the kernel refuses such programs; use kprobe: or a tracepoint";
  const [multiKprobes, multiUprobes] = [hasMultiLinks("kprobe", kernel), hasMultiLinks("uprobe", kernel)];
  const oneByOne = "each function takes a descriptor";
  return [
    feature("named objects", !noPins, "pinned in bpffs", noPins ? inWords(noPins, ":") : ""),
    feature("tracepoints", tracefsIsReadable(), "with globs and fields", noTracefs),
    feature("kprobes", hasKprobes && !isLockedDown, "kprobe: and kretprobe:", noKprobes),
    feature("kernel memory", !isLockedDown, "kstr() and every context", kernelMemoryForbidden().message),
    feature("fentry", loadsFentry(kernel), "function:", noFentry),
    feature("uprobes", kernelHas("uprobe"), "uprobe:, uretprobe: and usdt:", noUprobes),
    feature("multi-kprobe links", multiKprobes, "one for any number", `${oneByOne} without CONFIG_FPROBE`),
    feature("multi-uprobe links", multiUprobes, "one for each file", `${oneByOne} before Linux 6.6`),
    feature("skip counts", kernel.reportsSkips, "reported", "before Linux 6.7, not for hits inside another program"),
  ];
}

export function diagnose(context: BackendContext): Promise<Diagnosis> {
  const versions = { kernel: release() };
  return explained(() => {
    // The types can be read with no privilege, and more of that would not help a kernel that lacks a helper.
    registerLayout();
    abilitiesOf(kernelTypes());
    ensureUsable(context);
    const kernel = describeKernel(context);
    loadGenerated(emptyProgram, typedProgramKind("sys_enter", kernel), kernel).close();
    const cost = bystanders(context);
    const all = [...features(context, kernel), { name: "bystanders", works: true, detail: bystandersText(cost) }];
    return { works: true, summary: `eBPF on Linux ${release()}`, features: all, versions, bystanders: cost };
  }).catch((error: unknown) => failedDiagnosis(error, versions));
}
