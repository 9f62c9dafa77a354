/** perf's and bpftrace's spellings of a probe, where they have one meaning. */
import { findEvent, rawCodeIn } from "../abi/perf-event-names.ts";
import { nearNames } from "../common/suggest.ts";

/** bpftrace's short forms of a kind, and its names for `function:`. */
const bpftraceKinds = new Map([
  ["k", "kprobe"],
  ["kr", "kretprobe"],
  ["u", "uprobe"],
  ["ur", "uretprobe"],
  ["U", "usdt"],
  ["f", "function"],
  ["fentry", "function"],
  ["kfunc", "function"],
]);

/** bpftrace's kinds that hitctl has nothing like. They are no groups of tracepoints either. */
const otherBpftraceKinds =
  /^(?:fexit|fr|kretfunc|rawtracepoint|rt|profile|p|interval|i|iter|it|watchpoint|w|[sh]|(?:soft|hard)ware)$/;

/** Real groups of tracepoints that look like a slip for a kind. */
const lookalikeGroups = ["syscalls", "vsyscall", "probe"];

/** The kernel's tracepoints name these calls otherwise than unistd.h, in which their names belong to other calls. */
const tracepointSpellings = new Map([
  ["umount", "umount2"],
  ["sendfile64", "sendfile"],
]);

/** The name that results give to the perf event `name`; undefined if there is none. */
export const perfEventNamed = (name: string): string | undefined => findEvent(name)?.name;

/** A raw event or a `PMU/…/`, which no other probe looks like. With perf's modes after it, it is refused as an event. */
const isPmuEvent = (text: string): boolean => rawCodeIn(text) !== undefined || /^\w+\/[^/:]+\/[uk]*$/.test(text);

/** `GROUP:NAME`. A system call's tracepoint becomes the probe that needs no root, and has its strings. */
function fromTracepoint(target: string): string {
  const [, end, name = ""] = /^syscalls:sys_(enter|exit)_([^:]+)$/.exec(target) ?? [];
  if (end === undefined) return `tracepoint:${target}`;
  return `${end === "enter" ? "syscall" : "syscall-exit"}:${tracepointSpellings.get(name) ?? name}`;
}

/** `text` in hitctl's own spelling. Text that starts with one of `kinds`, or is in no known spelling, stays as it is. */
export function respell(text: string, kinds: readonly string[]): string {
  const [, first = "", rest] = /^([^:]*)(?::(.*))?$/s.exec(text) ?? [];
  if (kinds.includes(first)) return text;
  if (/^@\w+$/.test(text)) return `syscall:${text}`;
  // bpftrace fires on every Nth event, so only an N of 1 counts them.
  const event = perfEventNamed(/^(?:[sh]|(?:soft|hard)ware):([^:]+)(?::1?)?$/.exec(text)?.[1] ?? text);
  if (event !== undefined) return `perf:${event}`;
  if (rest === undefined) return isPmuEvent(text) ? `perf:${text}` : text;
  if (first === "t") return fromTracepoint(rest);
  const kind = bpftraceKinds.get(first);
  if (kind !== undefined) return `${kind}:${kind === "function" ? rest.replace(/^vmlinux:/, "") : rest}`;

  const isOtherThanGroup =
    otherBpftraceKinds.test(first) ||
    perfEventNamed(first) !== undefined ||
    (isPmuEvent(first) && /^[uk]+$/.test(rest)) ||
    (nearNames(first, kinds).length > 0 && !lookalikeGroups.includes(first));
  return /^[\w-]+:[^:]+$/.test(text) && !isOtherThanGroup ? fromTracepoint(text) : text;
}
