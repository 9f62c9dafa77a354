/** `--since` and `--match`: which earlier hit, the start, each hit is paired with. */
import { HitctlError } from "../common/errors.ts";
import { checkLimit } from "../common/limits.ts";
import { parseExpression, splitItems } from "./expression/parse.ts";
import type { Expression } from "./expression/syntax.ts";
import { parseProbe, type Probe } from "./probe.ts";

const MAX_MATCHES = 8;

export interface Since {
  probe: Probe;
  /** A start and an end are a pair if each of these has the same value at both. */
  match: { end: Expression; start: Expression }[];
}

/** As typed. Each item of `match` is `END` or `END=START`. */
export interface SinceText {
  since?: string;
  match?: string[];
}

export const splitMatches = (source: string): string[] =>
  splitItems(source, "=").map(([end, start]) => (start === undefined ? end : `${end}=${start}`));

export function parseSince({ since, match }: SinceText): Since | undefined {
  if (since === undefined && match === undefined) return undefined;
  if (since === undefined) {
    throw new HitctlError("USAGE", "--match needs --since", { hint: "name the start's probe with --since PROBE" });
  }
  const items = (match ?? ["tid"]).flatMap((item) => splitItems(item, "="));
  checkLimit(items.length, MAX_MATCHES, "values can be matched", "match by fewer");
  return {
    probe: parseProbe(since),
    match: items.map(([end, start = end]) => ({ end: parseExpression(end), start: parseExpression(start) })),
  };
}
