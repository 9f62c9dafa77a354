import type { Dimension } from "./counter.ts";
import { HitctlError } from "../common/errors.ts";
import { parseInteger } from "../common/quantities.ts";

/** `SIZE[,underflow=I][,overflow=I]`. */
export function parseDimension(text: string, what: string): Dimension {
  const [sizeText = "", ...settings] = text.split(",").map((part) => part.trim());
  const dimension: Dimension = { size: parseInteger(sizeText, what, { min: 1, max: Number.MAX_SAFE_INTEGER }) };
  for (const setting of settings) {
    const [, name, index = ""] = /^(\w+)=(.*)$/.exec(setting) ?? [];
    if ((name !== "underflow" && name !== "overflow") || name in dimension) {
      throw new HitctlError("USAGE", `'${text}' is not a dimension`, {
        hint: `write SIZE[,underflow=I][,overflow=I], and repeat ${what} for more dimensions`,
      });
    }
    dimension[name] = parseInteger(index, `the ${name} index`, { min: 0, max: dimension.size - 1 });
  }
  return dimension;
}
