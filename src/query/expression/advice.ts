/** Notices about expressions that are valid, but may not mean what the user thinks. */
import { shellWord } from "../../common/text.ts";
import { HitctlError } from "../../common/errors.ts";
import { integerType, type EventField, type EventInfo } from "../event.ts";
import { checkInteger } from "./check.ts";
import { blankHit, evaluateInteger } from "./evaluate.ts";
import { contextNamed } from "./names.ts";
import { namesIn, type Expression, type Node } from "./syntax.ts";

/** The bare names in `expressions` that are contexts. One is left out if they use the field of that name as well. */
export function bareContexts(expressions: readonly Expression[]): string[] {
  const names = new Set(expressions.flatMap(({ root }) => namesIn(root)));
  const isBare = (name: string): boolean => !name.startsWith("$") && contextNamed(name) !== undefined;
  return [...names].filter((name) => isBare(name) && !names.has(`args.${name}`));
}

/** A notice for each of `contexts` that has the name of a field of some event, and so hides it. */
export const hiddenFieldNotices = (contexts: readonly string[], events: readonly EventInfo[]): string[] =>
  contexts.flatMap((name) => {
    const event = events.find(({ fields }) => fields.some((field) => field.name === name));
    return event ? `${name} is that of the running task; for the field of ${event.name}, write args.${name}` : [];
  });

const conjuncts = (node: Node): Node[] =>
  node.kind === "binary" && node.operator === "&&" ? [...conjuncts(node.left), ...conjuncts(node.right)] : [node];

const result: EventField = { name: "ret", type: integerType(64, true), untyped: true };
const anyReturn: EventInfo = { name: "", provider: "", shortName: "", fields: [result], args: [], ret: result };

/** Whether `filter` might pass a hit that returns `ret`. A part of it that needs more than `ret` counts as passing. */
function mayPass({ source, root }: Expression, ret: bigint): boolean {
  const hit = { ...blankHit, integerField: () => ret };
  return conjuncts(root).every((part) => {
    try {
      return evaluateInteger(checkInteger({ source, root: part }, anyReturn), hit) !== 0n;
    } catch (error) {
      if (error instanceof HitctlError) return true;
      throw error;
    }
  });
}

/** For a sum of `ret` that mixes failures with successes. A filter that picks the failures alone is deliberate. */
export function errorSumNotices(sum: Expression | undefined, filter: Expression | undefined): string[] {
  const summed = sum?.source.replaceAll(/\s/g, "") ?? "";
  if (!/^(?:(?:args\.)?ret|i32\(ret\))$/.test(summed)) return [];
  const passesSome = (results: bigint[]): boolean => !filter || results.some((ret) => mayPass(filter, ret));
  if (!passesSome([-1n, -2n, -11n]) || !passesSome([1n, 4096n])) return [];
  const cure = filter ? `(${filter.source}) && ${summed} >= 0` : `${summed} >= 0`;
  return [
    `--sum ${summed} also adds the negative error number of each call that fails; --filter ${shellWord(cure)} leaves those out`,
  ];
}
