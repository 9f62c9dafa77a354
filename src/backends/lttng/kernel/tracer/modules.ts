/** The tracer loads nothing on demand: a missing module shows as ENOMEM or EINVAL, or as an event that never fires. */
import { existsSync, readFileSync } from "node:fs";
import type * as ChildProcess from "node:child_process";
import { createRequire } from "node:module";
import { release } from "node:os";
import type { Dialect } from "../../../../abi/lttng/dialects.ts";
import { HitctlError, unlessErrno } from "../../../../common/errors.ts";
import { lockdownMode, lockedDown } from "../../../../sys/kernel/lockdown.ts";

export const modules = {
  tracer: "lttng-tracer",
  notifiers: "lttng-ring-buffer-event-notifier-client",
  counters: "lttng-counter-client-percpu-64-modular",
  channels: "lttng-ring-buffer-client-mmap-discard",
  metadata: "lttng-ring-buffer-metadata-mmap-client",
} as const;

export const countingModules = ({ counterEvents }: Dialect): string[] =>
  counterEvents ? [modules.counters] : [modules.counters, modules.notifiers];

export const INSTALL_HINT = "install lttng-modules 2.13 to 2.16 for this kernel (lttng-modules-dkms on Debian)";

export const isLoaded = (name: string): boolean => existsSync(`/sys/module/${name.replaceAll("-", "_")}`);

/** The LTTng modules that modprobe can find. */
export function installedModules(): string[] {
  const path = `/lib/modules/${release()}/modules.dep`;
  const dependencies = unlessErrno(["ENOENT", "EACCES"], () => readFileSync(path, "latin1")) ?? "";
  return dependencies.match(/(?<=^\S*\/)lttng-[\w-]+(?=\.ko[.\w]*:)/gm) ?? [];
}

/** Runs modprobe or modinfo, which are often outside an ordinary PATH. */
export function runModuleTool(tool: string, args: string[]): { output: string; failure?: string } {
  const { spawnSync } = createRequire(import.meta.url)("node:child_process") as typeof ChildProcess;
  const env = { ...process.env, PATH: `/usr/sbin:/sbin:${process.env.PATH ?? "/usr/bin:/bin"}` };
  const { status, stdout, stderr, error } = spawnSync(tool, args, { env, encoding: "utf8", stdio: "pipe" });
  if (error) return { output: "", failure: `${tool} cannot be run` };
  return status === 0 ? { output: stdout.trim() } : { output: "", failure: stderr.trim().split("\n", 1)[0] ?? "" };
}

/** Under lockdown the kernel loads signed modules only. */
export const isLockedOut = (name: string): boolean =>
  lockdownMode() !== undefined && runModuleTool("modinfo", ["-F", "sig_id", name]).output === "";

export const unsignedModules = (): HitctlError =>
  lockedDown("loading LTTng's modules, which are not signed", "sign them with a key that the kernel trusts");

/** Loads the modules that are not loaded yet. They stay loaded, as other programs may come to use them. */
export function loadModules(names: readonly string[]): void {
  const wanted = names.filter((name) => !isLoaded(name));
  if (wanted.length === 0) return;
  const installed = installedModules();
  const absent = wanted.find((name) => !installed.includes(name));
  if (absent) {
    throw new HitctlError("BACKEND_UNAVAILABLE", `the kernel module ${absent} is not installed`, {
      hint: INSTALL_HINT,
    });
  }
  if (process.geteuid?.() !== 0) {
    throw new HitctlError("PERMISSION_DENIED", "loading the LTTng modules needs root", { hint: "run it with sudo" });
  }
  const { failure } = runModuleTool("modprobe", ["-a", ...wanted]);
  const failed = wanted.find((name) => !isLoaded(name));
  if (failed) {
    if (isLockedOut(failed)) throw unsignedModules();
    throw new HitctlError("BACKEND_UNAVAILABLE", `the kernel module ${failed} does not load: ${failure}`, {
      hint: "dmesg may say why; under Secure Boot or kernel lockdown, modules must be signed with a key that the kernel trusts",
    });
  }
}
