import { HitctlError } from "../../common/errors.ts";
import type { GlobPart } from "../glob.ts";

export type Comparison = "==" | "!=" | "<" | "<=" | ">" | ">=";

export type Arithmetic = "+" | "-" | "*" | "/" | "%" | "|" | "<<" | ">>";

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
    | { kind: "not" | "negate"; operand: Node }
    /** The path is what follows `->`: members with dots between them. */
    | { kind: "member"; operand: Node; path: Span & { text: string } }
    | { kind: "binary"; operator: Comparison | Arithmetic | "&" | "&&" | "||"; left: Node; right: Node }
  );

export interface Expression {
  source: string;
  root: Node;
}

/** The nodes that `node` is computed from. The second argument of `name()` is none: it says what kind the first is. */
export function childrenOf(node: Node): Node[] {
  if (node.kind === "binary") return [node.left, node.right];
  if (node.kind === "call") return node.name === "name" ? node.operands.slice(0, 1) : node.operands;
  return "operand" in node ? [node.operand] : [];
}

export const namesIn = (node: Node): string[] =>
  node.kind === "name" ? [node.name] : childrenOf(node).flatMap(namesIn);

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
