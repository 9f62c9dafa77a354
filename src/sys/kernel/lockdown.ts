/**
 * Kernel lockdown refuses even root. In the mode `integrity` it forbids unsigned modules. In `confidentiality` it also
 * forbids tracefs, kprobes, and reading kernel memory from eBPF.
 */
import { existsSync, readFileSync } from "node:fs";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { detachedMount } from "./detached-mount.ts";

const USUAL_MOUNT = "/sys/kernel/security";

let securityfs: string | undefined;

/** Undefined if there is no lockdown, or no way to tell. */
export function lockdownMode(): string | undefined {
  securityfs ??= existsSync(`${USUAL_MOUNT}/lsm`) ? USUAL_MOUNT : detachedMount("securityfs");
  const modes = securityfs && unlessErrno(["ENOENT", "EACCES"], () => readFileSync(`${securityfs}/lockdown`, "latin1"));
  return /\[(?!none)(\w+)\]/.exec(modes ?? "")?.[1];
}

export const hidesKernel = (): boolean => lockdownMode() === "confidentiality";

/** `alternative` is what can be done under lockdown. */
export const lockedDown = (what: string, alternative: string, cause?: unknown): HitctlError =>
  new HitctlError("PERMISSION_DENIED", `kernel lockdown forbids ${what}`, {
    hint: `${alternative}; lockdown lasts until a reboot, and comes from Secure Boot or the boot parameter lockdown=`,
    cause,
  });
