/** The values of a scope, as people write them in flags and in files. `what` names the flag or field in an error. */
import { HitctlError } from "../common/errors.ts";
import { checkLimit, MAX_COMM_BYTES, MAX_PIDS } from "../common/limits.ts";
import { parseInteger, type Range } from "../common/quantities.ts";
import { commGlob, type Scope } from "../query/scope.ts";

export const PID_RANGE: Range<number> = { min: 1, max: 2 ** 31 - 1 };
const UID_RANGE: Range<number> = { min: 0, max: 2 ** 32 - 2 };
const MAX_UNIT_BYTES = 255;

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

/** Commas, spaces and line ends all separate pids, so that the output of pgrep and pidof serves. */
export function parsePids(text: string, what: string, parseOne = parseInteger): number[] {
  const words = text.split(/[\s,]+/).filter(Boolean);
  if (words.length === 0) throw usage(`${what} has no process id`, "give one; if pgrep was to, it found no process");
  return words.map((word) => parseOne(word, what, PID_RANGE));
}

/** Each pid once and in order, so that equal lists look the same. */
export function pidScope(pid: number[] | undefined, tree: number[] | undefined): Pick<Scope, "pid" | "tree"> {
  const [pids, roots] = [pid, tree].map((list) => list && [...new Set(list)].sort((a, b) => a - b));
  for (const list of [pids, roots])
    checkLimit(list?.length ?? 0, MAX_PIDS, "pids may be given", "use --tree or --comm");
  return { pid: pids?.length === 1 ? pids[0] : pids, tree: roots };
}

export function parseComm(text: string, what: string): string {
  if (text === "") throw usage(`${what} is empty`, "give a process's name, as ps -o comm shows it");
  if (text.length <= 4 * MAX_COMM_BYTES && commGlob(text).filter((part) => part !== "*").length <= MAX_COMM_BYTES) {
    return text;
  }
  const start = Buffer.from(text.replace(/^\/.*\//, "")).toString("utf8", 0, MAX_COMM_BYTES);
  throw usage(`the kernel keeps only ${MAX_COMM_BYTES} bytes of a process's name`, `write ${what} '${start}'`);
}

export function parseUnit(text: string, what: string): string {
  if (/^(?!\.\w+$)[\w:.@\\-]+$/.test(text) && text.length + ".service".length <= MAX_UNIT_BYTES) return text;
  const hint = "write it as systemctl shows it, such as nginx or nginx.service; for several units, name their slice";
  throw usage(`${what} takes the name of one unit, not '${text.slice(0, MAX_UNIT_BYTES)}'`, hint);
}

/** Kubernetes shows an id behind its engine's name, as in containerd://ID. */
export function parseContainer(text: string, what: string): string {
  const prefix = text.replace(/^[\w-]+:\/\//, "");
  if (prefix !== "" && prefix.length <= 64) return /^[\da-f]+$/i.test(prefix) ? prefix.toLowerCase() : prefix;
  throw usage(`${what} takes 1 to 64 digits of a container's id`, "docker ps, podman ps and crictl ps show the ids");
}

/** A number, or a name that is yet to be looked up. */
export const parseUser = (text: string, what: string, parseOne = parseInteger): number | string =>
  /^[^\s\d+.,-][^\s:]{0,255}$/.test(text) ? text : parseOne(text, what, UID_RANGE);
