import { checkInteger } from "../../src/query/expression/check.ts";
import { parseExpression } from "../../src/query/expression/parse.ts";

/** Whether a generated expression is free of what hitctl refuses: comparisons that could never hold, and huge constants. */
export function hasNoSlip(source, event) {
  try {
    checkInteger(parseExpression(source), event);
    return true;
  } catch (error) {
    if (/never negative$|does not fit in 64 bits$/.test(error.message)) return false;
    throw error;
  }
}
