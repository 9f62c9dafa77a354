import { checkInteger } from "../../src/query/expression/check.ts";
import { parseExpression } from "../../src/query/expression/parse.ts";

/** Whether a generated expression is free of the comparisons that hitctl refuses because they could never hold. */
export function hasNoSlip(source, event) {
  try {
    checkInteger(parseExpression(source), event);
    return true;
  } catch (error) {
    if (error.message.endsWith("never negative")) return false;
    throw error;
  }
}
