/** Loads the Node-API addon of native/portable.c. */
import { createRequire } from "node:module";
import { join } from "node:path";
import { HitctlError } from "../common/errors.ts";
import { SystemError } from "./system-error.ts";

type AddonCall = "ioctl" | "lock" | "peer" | "cpuid";
type Addon = Record<AddonCall, (fd: number, number: number, buffer: Uint8Array | bigint) => number>;

/** Relative to dist/, where the bundles are. */
const INSTALLED_ADDON = "../native/portable.node";

/** HITCTL_ADDON names a build of the addon to use in place of koffi, so that Linux can test it. */
export const usesAddon = (): boolean => process.platform === "netbsd" || Boolean(process.env.HITCTL_ADDON);

let addon: Addon | undefined;

function load(): Addon {
  try {
    return createRequire(import.meta.url)(process.env.HITCTL_ADDON || INSTALLED_ADDON) as Addon;
  } catch (cause) {
    throw new HitctlError("BACKEND_UNAVAILABLE", "hitctl's native addon does not load", {
      hint: process.env.HITCTL_ADDON
        ? "unset HITCTL_ADDON, or give it the absolute path of a file that native/build.mjs built"
        : `install a C compiler (the comp set), then run: node ${join(import.meta.url, "../../native/build.mjs")}`,
      cause,
    });
  }
}

export function callAddon(name: AddonCall, fd: number, number: number, buffer: Uint8Array | bigint = 0n): number {
  const result = (addon ??= load())[name](fd, number, buffer);
  if (result < 0) throw new SystemError(name, -result);
  return result;
}
