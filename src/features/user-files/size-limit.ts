import { HitctlError } from "../../common/errors.ts";
import { sizeText } from "../../common/quantities.ts";

/** The most bytes in a budget, baseline or apply file. */
export const MAX_FILE_BYTES = 8 * 1024 ** 2;

export function checkFileSize(path: string, bytes: number, maxBytes = MAX_FILE_BYTES): void {
  if (bytes <= maxBytes) return;
  throw new HitctlError("LIMIT_EXCEEDED", `${path} is over the limit of ${sizeText(maxBytes)}`, {
    hint: "check the path; a baseline shrinks with a coarser --by or a --filter",
  });
}
