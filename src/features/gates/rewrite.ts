/** `--rewrite REGEX=TEXT`: merges keys that differ only by a temporary path, a pid or the like. */
import { runInNewContext } from "node:vm";
import { groupBy } from "../../common/collections.ts";
import { HitctlError } from "../../common/errors.ts";
import { CUT_MARK, textFromBytes } from "../../common/text.ts";
import { keyIdentity } from "../../counting/cells.ts";
import type { Key, Row } from "../../counting/counter.ts";
import { isPartial } from "../../counting/selection.ts";
import { distributionOf } from "../../counting/statistics.ts";
import { isStack, TRUNCATED } from "../../query/stack.ts";
import type { Value } from "../../query/value.ts";
import type { Spread } from "./spread.ts";

export interface Rewrite {
  /** As it was typed, and is stored. */
  text: string;
  pattern: RegExp;
  replacement: string;
  /** The flag, or the file and line, that it came from. */
  origin: string;
  /** Set once it has changed some text. */
  isUsed?: boolean;
}

/** A pattern has this long for each batch of texts. A sound one needs a few milliseconds. */
const TIME_LIMIT_MS = 2000;
const BATCH_TEXTS = 5000;
const MAX_TEXT_LENGTH = 16_384;

/** What JavaScript's expressions would take in silence, but not as it was meant. */
const slips: [side: 0 | 1, sign: RegExp, hint: string][] = [
  [0, /\[:[a-z]+:\]/, "there are no POSIX classes; write \\d, \\w or [a-z]"],
  [0, /\p{Cc}/u, "it holds a control character; in a file, write each backslash twice between double quotes"],
  [1, /(?<!\\)\\\d/, "write $1 for the text of a group"],
];

/** A pattern for just this text, fit for a flag. */
export const literalPattern = (text: string): string =>
  text.replace(/[\\^$.*+?()[\]{}|=]/g, "\\$&").replace(/\p{Cc}/gu, ".");

/** No pattern could match this as it stands. It is stored as it is, so that a baseline fits any checkout. */
const WORKING_DIRECTORY = /(?<!\\)\$(?:PWD|\{PWD\})/g;

/** The kernel gives a path with its links resolved, and a program may use the shell's name for it. */
function directoryPattern(): string {
  const [resolved, typed = resolved] = [process.cwd(), process.env.PWD || undefined];
  return `(?:${[...new Set([resolved, typed])].map((path) => literalPattern(textFromBytes(Buffer.from(path)))).join("|")})`;
}

/** Splits at the last `=` that has no backslash before it. */
export function parseRewrite(text: string, origin: string): Rewrite {
  const refusal = (hint: string): HitctlError =>
    new HitctlError("USAGE", `${origin} takes REGEX=TEXT, not '${text}'`, { hint });
  const at = [...text.matchAll(/\\.|=/gs)].findLast(([piece]) => piece === "=")?.index ?? 0;
  if (at === 0) throw refusal("write it like '^/tmp/[^/]+=/tmp/X'");
  const sides = [text.slice(0, at), text.slice(at + 1)] as const;
  const slip = slips.find(([side, sign]) => sign.test(sides[side]));
  if (slip) throw refusal(slip[2]);
  try {
    const pattern = new RegExp(sides[0].replace(WORKING_DIRECTORY, directoryPattern), "gs");
    return { text, pattern, replacement: sides[1].replaceAll("\\=", "="), origin };
  } catch (error) {
    throw refusal(`mend the regular expression: ${(error as Error).message.split(": ").at(-1)?.toLowerCase()}`);
  }
}

/** Only a script's time limit can interrupt a regular expression. */
function applyInTime(rewrite: Rewrite, texts: readonly string[]): string[] {
  const { pattern, replacement, origin } = rewrite;
  const tooMuch = (problem: string, hint: string): HitctlError =>
    new HitctlError("LIMIT_EXCEEDED", `${origin}: '${rewrite.text}' ${problem}`, { hint });
  function replace(text: string): string {
    const changed = text.replace(pattern, replacement);
    rewrite.isUsed ||= changed !== text;
    if (changed.length <= Math.max(text.length, MAX_TEXT_LENGTH)) return changed;
    throw tooMuch(`makes a key longer than ${MAX_TEXT_LENGTH} characters`, "shorten its text");
  }
  try {
    return runInNewContext("work()", { work: () => texts.map(replace) }, { timeout: TIME_LIMIT_MS }) as string[];
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    throw tooMuch(`took more than ${TIME_LIMIT_MS / 1000} s`, "avoid a repeat within a repeat, such as (a+)+ or (.*)*");
  }
}

/** Applies `rewrites` in order to all of `texts`, and returns how to look up the results. */
export function rewriter(rewrites: readonly Rewrite[], texts: Iterable<string>): (text: string) => string {
  const distinct = rewrites.length === 0 ? [] : [...new Set(texts)];
  const results = new Map<string, string>();
  for (let at = 0; at < distinct.length; at += BATCH_TEXTS) {
    const batch = distinct.slice(at, at + BATCH_TEXTS);
    const changed = rewrites.reduce((current, rewrite) => applyInTime(rewrite, current), batch);
    batch.forEach((text, i) => results.set(text, changed[i] ?? text));
  }
  return (text) => results.get(text) ?? text;
}

const textsOf = (value: Value): readonly string[] => (value === null ? [] : isStack(value) ? value : [String(value)]);

/** Each part of a key is rewritten by itself, and each frame of a stack. A number stays one while it reads as one. */
export function keyRewriter(rewrites: readonly Rewrite[], keys: readonly Key[]): (key: Key) => Key {
  const rewrite = rewriter(
    rewrites,
    keys.flatMap((key) => Object.values(key).flatMap(textsOf)),
  );
  function rewriteValue(value: Value): Value {
    if (value === null) return null;
    const changed = isStack(value) ? value.map(rewrite) : rewrite(String(value));
    // What was cut off may still match a limit, whatever has become of the rest.
    if (isPartial(value) && !isPartial(changed)) return isStack(changed) ? [...changed, TRUNCATED] : changed + CUT_MARK;
    const isNumber = typeof value === "bigint" && /^(?:0|-?[1-9]\d{0,19})$/.test(String(changed));
    return isNumber ? BigInt(String(changed)) : changed;
  }
  return (key) => Object.fromEntries(Object.entries(key).map(([name, value]) => [name, rewriteValue(value)]));
}

type Mergeable = Partial<Row & Spread> & Pick<Row, "value">;

function sumOf<T extends Mergeable>(rows: T[]): T {
  const [first] = rows as [T];
  if (rows.length === 1) return first;
  const sum = (name: "value" | "min" | "max"): bigint => rows.reduce((total, row) => total + (row[name] ?? 0n), 0n);
  return {
    ...first,
    value: sum("value"),
    ...(first.min !== undefined && { min: sum("min"), max: sum("max") }),
    ...(first.stats && { stats: distributionOf(rows) }),
    ...(rows.some(({ overflow }) => overflow) && { overflow: true }),
    ...(rows.some(({ underflow }) => underflow) && { underflow: true }),
  };
}

/** Adds up the rows that have the same key. */
export const mergedRows = <T extends Mergeable>(rows: readonly T[]): T[] =>
  Array.from(groupBy(rows, ({ key = {} }) => keyIdentity(key)).values(), sumOf);

export function rewriteRows<T extends Mergeable>(rows: Iterable<T>, rewrites: readonly Rewrite[]): T[] {
  const all = [...rows];
  if (rewrites.length === 0) return all;
  const rewrite = keyRewriter(
    rewrites,
    all.map(({ key = {} }) => key),
  );
  return mergedRows(all.map((row) => ({ ...row, key: rewrite(row.key ?? {}) })));
}
