import { accessSync, closeSync, constants, readFileSync } from "node:fs";
import { parseTraceFormat, type TraceFormat } from "../abi/trace-format.ts";
import { HitctlError, unlessErrno } from "../model/errors.ts";
import { cString, syscall } from "./ffi.ts";

const USUAL_MOUNTS = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const CLOEXEC = 1;
const FSCONFIG_CMD_CREATE = 6;

function isReadableMount(path: string): boolean {
  const check = (): boolean => {
    accessSync(`${path}/available_events`, constants.R_OK);
    return true;
  };
  return unlessErrno(["ENOENT", "EACCES", "EPERM"], check) ?? false;
}

/** A mount that is in no mount table, and lasts as long as this process. */
function detachedMount(): string {
  const context = syscall("fsopen", cString("tracefs"), CLOEXEC);
  try {
    syscall("fsconfig", context, FSCONFIG_CMD_CREATE, 0, 0, 0);
    return `/proc/self/fd/${syscall("fsmount", context, CLOEXEC, 0)}`;
  } finally {
    closeSync(context);
  }
}

let root: string | undefined;

function findRoot(): string | undefined {
  return (root ??=
    USUAL_MOUNTS.find(isReadableMount) ?? unlessErrno(["EPERM", "EACCES", "ENODEV", "ENOSYS"], detachedMount));
}

export const tracefsIsReadable = (): boolean => findRoot() !== undefined;

export const tracefsUnreadable = (): HitctlError =>
  new HitctlError("PERMISSION_DENIED", "tracepoint groups and fields come from tracefs, which cannot be read", {
    hint: "run as root or with CAP_SYS_ADMIN, or have tracefs mounted at /sys/kernel/tracing and readable by you",
  });

function read(path: string): string {
  const folder = findRoot();
  if (folder === undefined) throw tracefsUnreadable();
  return readFileSync(`${folder}/${path}`, "latin1");
}

export interface Tracepoint {
  group: string;
  name: string;
}

export const listTracepoints = (): Tracepoint[] =>
  [...read("available_events").matchAll(/^([^:\n]+):(.+)$/gm)].map(([, group = "", name = ""]) => ({ group, name }));

export const tracepointFormat = ({ group, name }: Tracepoint): TraceFormat =>
  parseTraceFormat(read(`events/${group}/${name}/format`));

/** The kernel functions that have an entry hook; undefined where the kernel does not say. */
export function traceableFunctions(): Set<string> | undefined {
  if (!tracefsIsReadable()) return undefined;
  const text = unlessErrno(["ENOENT", "EPERM", "EACCES", "ENODEV"], () => read("available_filter_functions"));
  return text === undefined ? undefined : new Set(text.match(/^\S+/gm));
}
