import { failedDiagnosis, feature, type Diagnosis, type Feature } from "../../counting/diagnosis.ts";
import { existsSync } from "node:fs";
import { release } from "node:os";
import { AttachType, kprobeMultiAttr, uprobeMultiAttr } from "../../abi/bpf.ts";
import { exit, mov } from "../../abi/bpf-instructions.ts";
import type { BackendContext } from "../../counting/backend.ts";
import { withCleanup } from "../../common/cleanup.ts";
import { errnoOf, HitctlError } from "../../common/errors.ts";
import { bpf } from "../../sys/kernel/bpf.ts";
import { addressOf, cString } from "../../sys/ffi.ts";
import { hidesKernel } from "../../sys/kernel/lockdown.ts";
import { tracefsIsReadable, tracefsUnreadable } from "../../sys/kernel/tracefs.ts";
import { ensurePermitted, explained, kernelMemoryForbidden, kprobesForbidden } from "./failures.ts";
import { describeKernel, kernelAtLeast, kernelTypes, type Kernel } from "./kernel.ts";
import { loadSource } from "./load.ts";
import { Pins } from "./pins.ts";
import { hasKprobes } from "./probes/kernel-functions.ts";
import { typedProgramKind } from "./links.ts";

const emptyProgram = { name: "trial", generate: () => [mov("r0", 0), exit()] };

/** Asks for a link to something that cannot be probed: a kernel with such links objects to the target, not the kind. */
async function hasMultiLinks(probe: "kprobe" | "uprobe", kernel: Kernel): Promise<boolean> {
  const attachType = probe === "kprobe" ? "TRACE_KPROBE_MULTI" : "TRACE_UPROBE_MULTI";
  try {
    await withCleanup((cleanup) => {
      const program = cleanup.own(loadSource(emptyProgram, { type: "KPROBE", attachType }, kernel));
      const common = { prog_fd: program.fd, attach_type: AttachType[attachType], cnt: 1 };
      const name = addressOf(cString("/"));
      const word = addressOf(Buffer.from(BigUint64Array.of(name).buffer));
      const attr =
        probe === "kprobe"
          ? kprobeMultiAttr.encode({ ...common, syms: word })
          : uprobeMultiAttr.encode({ ...common, path: name, offsets: word });
      bpf("LINK_CREATE", attr);
    });
    return true;
  } catch (error) {
    return errnoOf(error) === (probe === "kprobe" ? "ESRCH" : "EBADF");
  }
}

function loadsFentry(kernel: Kernel): boolean {
  const btfId = kernelTypes().signature("vfs_read")?.id;
  try {
    loadSource(emptyProgram, { type: "TRACING", attachType: "TRACE_FENTRY", btfId }, kernel).close();
    return true;
  } catch {
    return false;
  }
}

function namedObjects(context: BackendContext): Feature {
  try {
    new Pins(context).ensureAvailable();
    return { name: "named objects", works: true, detail: "pinned in bpffs" };
  } catch (error) {
    if (!(error instanceof HitctlError)) throw error;
    return { name: "named objects", works: false, detail: `${error.message}: ${error.hint}` };
  }
}

async function features(context: BackendContext, kernel: Kernel): Promise<Feature[]> {
  const hasUprobes = existsSync("/sys/bus/event_source/devices/uprobe/type");
  const isLockedDown = hidesKernel();
  const oneByOne = "each function takes a descriptor";
  return [
    namedObjects(context),
    feature(
      "tracepoints",
      tracefsIsReadable(),
      "with globs and fields",
      isLockedDown
        ? `${tracefsUnreadable().message}; ${tracefsUnreadable().hint}`
        : `by whole name only: ${tracefsUnreadable().hint}`,
    ),
    feature(
      "kprobes",
      hasKprobes() && !isLockedDown,
      "kprobe: and kretprobe:",
      hasKprobes() ? kprobesForbidden().message : "use a kernel with CONFIG_KPROBE_EVENTS=y",
    ),
    feature("kernel memory", !isLockedDown, "kstr() and every context", kernelMemoryForbidden().message),
    feature(
      "fentry",
      loadsFentry(kernel),
      "function:",
      "the kernel refuses such programs; use kprobe: or a tracepoint",
    ),
    feature("uprobes", hasUprobes, "uprobe:, uretprobe: and usdt:", "use a kernel with CONFIG_UPROBE_EVENTS=y"),
    feature(
      "multi-kprobe links",
      await hasMultiLinks("kprobe", kernel),
      "one for any number",
      `${oneByOne} without CONFIG_FPROBE`,
    ),
    feature(
      "multi-uprobe links",
      await hasMultiLinks("uprobe", kernel),
      "one for each file",
      `${oneByOne} before Linux 6.6`,
    ),
    feature("skip counts", kernelAtLeast(6, 7), "reported", "not for kprobes or tracepoint fields before Linux 6.7"),
  ];
}

export function diagnose(context: BackendContext): Promise<Diagnosis> {
  const versions = { kernel: release() };
  return explained(async () => {
    ensurePermitted();
    const kernel = describeKernel(context);
    loadSource(emptyProgram, typedProgramKind("sys_enter", kernel), kernel).close();
    return { works: true, summary: `eBPF on Linux ${release()}`, features: await features(context, kernel), versions };
  }).catch((error: unknown) => failedDiagnosis(error, versions));
}
