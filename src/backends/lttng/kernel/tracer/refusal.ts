import { HitctlError } from "../../../../common/errors.ts";

/** For something that the tracer cannot do. `advice` is a way round it that stays on this back end. */
export const unsupported = (message: string, advice?: string): HitctlError =>
  new HitctlError("UNSUPPORTED", message, { hint: advice ? `${advice}, or use --backend bpf` : "use --backend bpf" });

export const kprobesOff = (message: string): HitctlError =>
  new HitctlError("KERNEL_REFUSED", message, { hint: "check that /sys/kernel/debug/kprobes/enabled is 1" });
