import { closeSync, openSync, readFileSync } from "node:fs";
import { parseTraceFormat, type TraceFormat } from "../../abi/trace-format.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { detachedMount } from "./detached-mount.ts";
import { hidesKernel, lockedDown } from "./lockdown.ts";

const USUAL_MOUNTS = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/** Under lockdown the file's permissions allow reading, and opening it fails all the same. */
function isReadableMount(path: string): boolean {
  const fd = unlessErrno(["ENOENT", "EACCES", "EPERM"], () => openSync(`${path}/available_events`, "r"));
  if (fd !== undefined) closeSync(fd);
  return fd !== undefined;
}

let root: string | undefined;
let ownMount: string | undefined;

function findRoot(): string | undefined {
  root ??= USUAL_MOUNTS.find(isReadableMount);
  if (root === undefined && (ownMount ??= detachedMount("tracefs")) && isReadableMount(ownMount)) root = ownMount;
  return root;
}

export const tracefsIsReadable = (): boolean => findRoot() !== undefined;

export const tracefsUnreadable = (): HitctlError =>
  hidesKernel()
    ? lockedDown("tracefs, which has the groups and fields of tracepoints", "name a tracepoint whole, and use no field")
    : new HitctlError("PERMISSION_DENIED", "tracepoint groups and fields come from tracefs, which cannot be read", {
        hint: "run as root or with CAP_SYS_ADMIN, or have tracefs mounted at /sys/kernel/tracing and readable by you",
      });

function read(path: string): string {
  const directory = findRoot();
  if (directory === undefined) throw tracefsUnreadable();
  return readFileSync(`${directory}/${path}`, "latin1");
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
