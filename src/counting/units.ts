/** What an expression measures, where its text and the probes leave no doubt. */
import { parseExpression } from "../query/expression/parse.ts";
import type { Node } from "../query/expression/syntax.ts";
import { isReturnProbe } from "../query/pairing.ts";
import { parseProbe, type Probe } from "../query/probe.ts";
import type { EventRule } from "./counter.ts";

export type Unit = "nanoseconds" | "bytes";

export type MeasuredRule = Pick<EventRule, "probes" | "since">;

const byteCalls =
  /^(?:p?(?:read|write)(?:64|v|v2)?|(?:send|recv)(?:to|from|msg)|sendfile|(?:vm)?splice|tee|copy_file_range|getrandom|getdents(?:64)?)$/;

/** Outside system calls, `len`, `size` and `count` are as often of blocks, pages or items. */
function isBytes(name: string, probe: Probe): boolean {
  if (/(?:^|_)n?bytes(?:_|$)/.test(name)) return true;
  if (probe.kind === "tracepoint") return probe.provider === "net" && name === "len";
  if (probe.kind !== "syscall" && probe.kind !== "syscall-exit") return false;
  if (name === "ret") return byteCalls.test(probe.name);
  return ["count", "len", "length", "size"].includes(name) && probe.name !== "epoll_create";
}

function unitOfName(name: string, { probes, since }: MeasuredRule): Unit | undefined {
  if (name.startsWith("start.") && since !== undefined)
    return unitOfName(name.slice("start.".length), { probes: [since] });
  const parsed = probes.map(parseProbe);
  // A tracepoint may have a `duration` of its own, in any unit.
  const isTimed = since !== undefined || parsed.every(isReturnProbe);
  if (name === "$ctx.duration" || (name === "duration" && isTimed)) return "nanoseconds";
  return parsed.every((probe) => isBytes(name.replace(/^args\./, ""), probe)) ? "bytes" : undefined;
}

function unitOfNode(node: Node, rule: MeasuredRule): Unit | undefined {
  if (node.kind === "name") return unitOfName(node.name, rule);
  if (node.kind !== "binary" || !["+", "-"].includes(node.operator)) return undefined;
  const terms = [node.left, node.right].filter(({ kind }) => kind !== "integer");
  return shared(terms.map((term) => unitOfNode(term, rule)));
}

const shared = (units: readonly (Unit | undefined)[]): Unit | undefined =>
  units.every((unit) => unit === units[0]) ? units[0] : undefined;

/** The unit that the expression has under all the rules. That of `log2(X)` is X's, for the ranges of its buckets. */
export function unitOf(
  source: string | undefined,
  rules: readonly MeasuredRule[],
  logarithmic = false,
): Unit | undefined {
  if (source === undefined) return undefined;
  const { root } = parseExpression(source);
  const node = logarithmic && root.kind === "call" ? root.operands[0] : root;
  // A counter that has lost its rules is most likely to have been timed.
  if (rules.length === 0) return node.kind === "name" && node.name === "duration" ? "nanoseconds" : undefined;
  return shared(rules.map((rule) => unitOfNode(node, rule)));
}
