/** Comparisons that are well typed but could never hold, so that a filter would give an exact 0 for a typing mistake. */
import { linuxErrnoNumber } from "../../abi/errno.ts";
import { MAX_COMM_BYTES } from "../../common/limits.ts";
import type { EventInfo } from "../event.ts";
import { matchParts, type GlobPart } from "../glob.ts";
import { probeForms } from "../probe.ts";
import { contextNamed } from "./names.ts";
import { expressionError, type Comparison, type Node } from "./syntax.ts";
import type { IntegerTerm } from "./typed.ts";

/** Whether it is a group, or some name that starts with a probe's kind could match. */
function couldMatchEvent(glob: readonly GlobPart[]): boolean {
  if (glob[0] === "@".charCodeAt(0)) return true;
  const star = glob.indexOf("*");
  return Object.keys(probeForms).some((kind) => {
    const start = Buffer.from(`${kind}:`);
    const head = glob.slice(0, star < 0 ? start.length : Math.min(star, start.length));
    return matchParts(star < 0 ? head : [...head, "*"], start);
  });
}

/** Refuses an `==` or `!=` between `name` and `other` whose two sides can never be equal. */
export function rejectAlwaysFalse(source: string, name: Node, other: Node, event: EventInfo): void {
  if (name.kind !== "name") return;
  if (other.kind === "string" && name.name === "event" && !couldMatchEvent(other.parts)) {
    throw expressionError(source, other, "no event has such a name", `write its kind too, as in "${event.name}"`);
  }
  if (other.kind === "string" && contextNamed(name.name) === "comm") {
    if (other.parts.filter((part) => part !== "*").length <= MAX_COMM_BYTES) return;
    const message = `the kernel keeps only ${MAX_COMM_BYTES} bytes of a thread's name`;
    throw expressionError(source, other, message, `compare with the first ${MAX_COMM_BYTES}`);
  }
  const isResult = name.name === "ret" && event.provider === "syscall-exit";
  if (isResult && other.kind === "name" && linuxErrnoNumber(other.name) !== undefined) {
    const message = `a call that fails returns minus ${other.name}`;
    throw expressionError(source, other, message, `compare errno with ${other.name}, not ret`);
  }
}

const mirrored = { "==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<=" } as const;

function asksForNegative(operator: Comparison, value: bigint): boolean {
  if (operator === "<") return value <= 0n;
  return (operator === "<=" || operator === "==") && value < 0n;
}

/** Refuses a comparison that asks whether an unsigned field, or `errno`, is negative. */
export function rejectNeverNegative(
  source: string,
  node: Node & { kind: "binary" },
  { operator, left, right }: IntegerTerm & { op: "compare" },
  event: EventInfo,
): void {
  const isReversed = left.op === "constant";
  const [name, subject, limit] = isReversed ? [node.right, right, left] : [node.left, left, right];
  if (name.kind !== "name" || limit.op !== "constant") return;
  if (!asksForNegative(isReversed ? mirrored[operator] : operator, limit.value)) return;
  if (subject.op === "errno") {
    throw expressionError(source, node, "errno is never negative", "write errno != 0, or errno == ENOENT");
  }
  if (subject.op !== "field" || subject.type.signed) return;
  const topBit = (1n << BigInt(subject.type.bits - 1)).toString(16);
  const message = `${name.name} of ${event.name} is unsigned, so it is never negative`;
  throw expressionError(source, node, message, `to catch a negative number in it, write ${name.name} & 0x${topBit}`);
}

/** O_RDONLY is the absence of two bits. */
export function rejectEmptyMask(source: string, node: Node & { kind: "binary" }): void {
  if (![node.left, node.right].some((side) => side.kind === "name" && side.name === "O_RDONLY")) return;
  throw expressionError(source, node, "O_RDONLY is 0, so this is always 0", "write flags & O_ACCMODE == O_RDONLY");
}
