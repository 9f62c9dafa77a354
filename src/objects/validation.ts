/** Checks that need no back end, so that a mistake is refused before any is touched. */
import { cellCount } from "../counting/cells.ts";
import { type Dimension, type Rule, type Shape, type EventRule, queryOf } from "../counting/counter.ts";
import { HitctlError } from "../common/errors.ts";
import { parseExpression } from "../query/expression/parse.ts";
import * as limits from "../common/limits.ts";
import { parseProbe, type Probe } from "../query/probe.ts";
import { stackKindOf } from "../query/stack.ts";
import { checkRange, sizeText } from "../common/quantities.ts";
import { plural } from "../common/text.ts";
import { possibleCpuCount } from "../sys/kernel/cpus.ts";
import type { QueryColumn } from "../query/columns.ts";
import type { Query } from "../query/query.ts";

const { checkLimit } = limits;

export const cpuCount = (): number => (process.platform === "linux" ? possibleCpuCount() : 1);

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

/** For --by and --capture, whose expressions name the members of an object. */
export function checkExpressionList(expressions: readonly string[], flag: string, limit: number): void {
  checkLimit(expressions.length, limit, `expressions fit in ${flag}`, "leave some out");
  const repeated = expressions.find((expression, i) => expressions.indexOf(expression) !== i);
  if (repeated !== undefined) throw usage(`${flag} has ${repeated} twice`, "give it once");
}

export function checkLines(lines: boolean | undefined, expressions: readonly string[], flag: string): void {
  if (lines && !expressions.some(stackKindOf)) throw usage("--lines needs a stack", `add caller or ustack to ${flag}`);
}

function checkDimensions(dimensions: readonly Dimension[], bitness: 32 | 64): void {
  if (dimensions.length === 0) throw usage("an indexed counter needs a dimension", "give --size or --dimension");
  checkLimit(dimensions.length, limits.MAX_DIMENSIONS, "dimensions fit in a counter", "use --by for more keys");
  for (const { size, underflow, overflow } of dimensions) {
    checkRange(size, "the size", { min: 1, max: Number.MAX_SAFE_INTEGER });
    checkRange(underflow ?? 0, "the underflow index", { min: 0, max: size - 1 });
    checkRange(overflow ?? 0, "the overflow index", { min: 0, max: size - 1 });
  }
  const cells = cellCount(dimensions);
  const bytes = (cells * (cpuCount() + 1) * bitness) / 8;
  const hint = "make the dimensions smaller, or use --by, whose cells appear as keys do";
  if (bytes > limits.MAX_COUNTER_BYTES) {
    const needs = `${sizeText(bytes)} on ${plural(cpuCount(), "CPU")}`;
    const message = `the counter needs ${needs}, and the memory limit is ${sizeText(limits.MAX_COUNTER_BYTES)}`;
    throw new HitctlError("LIMIT_EXCEEDED", message, { hint });
  }
  checkLimit(cells, limits.MAX_CELLS, "cells fit in a counter", hint);
}

export function checkShape(shape: Shape, bitness: 32 | 64 = 64): void {
  if (shape.kind === "indexed") return checkDimensions(shape.dimensions, bitness);
  if (shape.by.length === 0) throw usage("a keyed counter needs a key", "give --by event");
  checkExpressionList(shape.by, "--by", limits.MAX_KEY_PARTS);
  shape.by.forEach(parseExpression);
  checkLines(shape.lines, shape.by, "--by");
  if (shape.stats !== undefined) parseExpression(shape.stats);
  checkRange(shape.maxKeys, "--max-keys", { min: 1, max: Number.MAX_SAFE_INTEGER });
  checkLimit(shape.maxKeys, limits.MAX_KEYS, "keys fit in a counter", "lower --max-keys, and narrow with --filter");
}

export function checkProbeCount({ probes }: Pick<EventRule, "probes">): void {
  if (probes.length === 0) throw usage("no probe is given", "give one with -e, such as -e syscall:write");
  checkLimit(probes.length, limits.MAX_PROBES, "probes may be given", "use a glob");
}

/** For where there is no counter or notifier to check against. Returns the parsed probes. */
export function checkEventRule(rule: Pick<EventRule, "probes" | "filter">): Probe[] {
  checkProbeCount(rule);
  const parsed = rule.probes.map(parseProbe);
  if (rule.filter !== undefined) parseExpression(rule.filter);
  return parsed;
}

export function checkIndexCount(given: number, dimensions: readonly Dimension[]): void {
  if (given === dimensions.length) return;
  const message = `the counter has ${plural(dimensions.length, "dimension")}, but --index has ${plural(given, "part")}`;
  throw usage(message, `write --index ${dimensions.map((_, i) => "IJKL"[i]).join(",")}`);
}

export function checkIndex(index: bigint | number, { size }: Dimension): void {
  checkRange(BigInt(index), "index", { min: 0n, max: BigInt(size - 1) });
}

function checkIndexColumns(columns: readonly QueryColumn[], dimensions: readonly Dimension[]): void {
  checkIndexCount(columns.length, dimensions);
  dimensions.forEach((dimension, i) => {
    const { root } = (columns[i] as QueryColumn).expression;
    if (root.kind !== "integer") return;
    const spareIndex = root.value < 0n ? dimension.underflow : dimension.overflow;
    if (spareIndex === undefined) checkIndex(root.value, dimension);
  });
}

function checkKeyTemplate(template: string, shape: Shape): void {
  if (shape.kind !== "keyed" || shape.by.join() !== "event") {
    throw usage("--key-template needs a counter keyed by event alone", "create the counter without --by or --size");
  }
  checkLimit(Buffer.byteLength(template), limits.MAX_KEY_TEMPLATE_LENGTH, "bytes fit in a key template", "shorten it");
  if (template === "" || /[{}]/.test(template.replace(/\{(event_name|provider_name)\}/g, ""))) {
    throw usage(`'${template}' is not a key template`, "write text, with {event_name} and {provider_name} if wanted");
  }
}

export const notIndexed = (): HitctlError =>
  usage("--index needs an indexed counter, and this one is keyed", "--size or --dimension makes an indexed counter");

/** Parses a rule, and checks that it fits the counter's shape. */
export function checkRule({ token = "", ...rule }: Omit<Rule, "token"> & { token?: string }, shape: Shape): Query {
  checkProbeCount(rule);
  const query = queryOf({ ...rule, token }, shape);
  if (rule.keyTemplate !== undefined) checkKeyTemplate(rule.keyTemplate, shape);
  if (query.sum && query.stats) {
    throw usage("--sum cannot go with --stats", "leave out --sum: the statistics have the sum, beside the hits");
  }
  if (rule.ustMode && !query.probes.some(({ kind }) => kind === "ust")) {
    throw usage("--ust-mode is only for ust: probes", "leave it out");
  }
  if (shape.kind === "indexed") checkIndexColumns(query.columns, shape.dimensions);
  else if (rule.index) throw notIndexed();
  return query;
}

/** One more than the largest token in use. Tokens from 2^32 up are passed over, so that the result stays short. */
export function nextToken(used: readonly { token: string }[]): string {
  const tokens = new Set(used.map(({ token }) => Number(token)));
  let next = 1;
  for (const token of tokens) if (token >= next && token < 2 ** 32) next = token + 1;
  while (tokens.has(next)) next++;
  return String(next);
}
