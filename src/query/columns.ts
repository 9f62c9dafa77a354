import { resultKindOf } from "./expression/functions.ts";
import { contextNamed } from "./expression/names.ts";
import { parseExpression } from "./expression/parse.ts";
import type { Expression, Node } from "./expression/syntax.ts";
import { processTexts } from "./expression/typed.ts";
import { stackKinds } from "./stack.ts";

/** One part of a key or an index, or one capture. */
export interface QueryColumn {
  /** What a key or a record calls this column. */
  name: string;
  expression: Expression;
  /** How the values are shown. Undefined for a field, whose type may differ from one event to the next. */
  type: "integer" | "string" | undefined;
  /** Whether the values are the buckets of a histogram. */
  logarithmic: boolean;
}

function typeOf(node: Node): QueryColumn["type"] {
  if (node.kind === "string") return "string";
  if (node.kind === "call") return resultKindOf(node.name);
  if (node.kind === "member") return undefined;
  if (node.kind !== "name") return "integer";
  const context = contextNamed(node.name);
  if (node.name === "event" || node.name === "$ctx.path" || context === "comm" || context === "time") return "string";
  if ([...processTexts, ...stackKinds].some((text) => node.name === `$ctx.${text}`)) return "string";
  return context && "integer";
}

export function columnOf(source: string, name = source): QueryColumn {
  const expression = parseExpression(source);
  const { root } = expression;
  return { name, expression, type: typeOf(root), logarithmic: root.kind === "call" && root.name === "log2" };
}
