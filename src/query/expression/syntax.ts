import { HitctlError } from "../../common/errors.ts";
import type { GlobPart } from "../glob.ts";

export type Comparison = "==" | "!=" | "<" | "<=" | ">" | ">=";

export interface Span {
  start: number;
  end: number;
}

export type Node = Span &
  (
    | { kind: "integer"; value: bigint }
    | { kind: "string"; parts: GlobPart[] }
    | { kind: "name"; name: string }
    | { kind: "call"; name: string; operands: [Node, ...Node[]] }
    | { kind: "not"; operand: Node }
    | { kind: "binary"; operator: Comparison | "&" | "&&" | "||"; left: Node; right: Node }
  );

export interface Expression {
  source: string;
  root: Node;
}

export function namesIn(node: Node): string[] {
  if (node.kind === "name") return [node.name];
  if (node.kind === "binary") return [...namesIn(node.left), ...namesIn(node.right)];
  if (node.kind === "call") return node.operands.flatMap(namesIn);
  return "operand" in node ? namesIn(node.operand) : [];
}

const EXCERPT_MARGIN = 50;

/** An error that shows `source` with a caret under `span`. */
export function expressionError(source: string, span: Span, message: string, hint: string): HitctlError {
  const printable = (text: string): string => text.replace(/\p{C}/gu, " ");
  const from = Math.max(0, span.start - EXCERPT_MARGIN);
  const before = (from > 0 ? "..." : "") + printable(source.slice(from, span.start));
  const rest = printable(source.slice(span.start, span.start + EXCERPT_MARGIN));
  const after = span.start + EXCERPT_MARGIN < source.length ? "..." : "";
  const carets = "^".repeat(Math.min(Math.max(1, span.end - span.start), EXCERPT_MARGIN));
  const excerpt = `${before}${rest}${after}\n${" ".repeat([...before].length)}${carets}`;
  return new HitctlError("BAD_EXPRESSION", message, { hint, excerpt, subject: source });
}
