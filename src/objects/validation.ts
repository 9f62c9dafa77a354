/** Checks that need no back end, so that a mistake is refused before any is touched. */
import { realpathSync, statfsSync } from "node:fs";
import { join } from "node:path";
import { cellCount } from "../counting/cells.ts";
import type { Dimension, Rule, Scope, Shape, EventRule } from "../counting/counter.ts";
import { errnoOf, HitctlError, unlessErrno } from "../common/errors.ts";
import { parseExpression } from "../query/expression/parse.ts";
import * as limits from "../common/limits.ts";
import { parseProbe, type Probe } from "../query/probe.ts";
import { checkRange, sizeText } from "../common/quantities.ts";
import { plural } from "../common/text.ts";
import { possibleCpuCount } from "../sys/kernel/cpus.ts";

const { checkLimit } = limits;
const CGROUP2_MAGIC = 0x63677270;
const cgroupRoots = ["/", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

export const cpuCount = (): number => (process.platform === "linux" ? possibleCpuCount() : 1);

const usage = (message: string, hint: string): HitctlError => new HitctlError("USAGE", message, { hint });

/** For --by and --capture, whose expressions name the members of an object. */
export function checkExpressionList(expressions: readonly string[], flag: string, limit: number): void {
  checkLimit(expressions.length, limit, `expressions fit in ${flag}`, "leave some out");
  expressions.forEach(parseExpression);
  const repeated = expressions.find((expression, i) => expressions.indexOf(expression) !== i);
  if (repeated !== undefined) throw usage(`${flag} has ${repeated} twice`, "give it once");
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
  checkRange(shape.maxKeys, "--max-keys", { min: 1, max: Number.MAX_SAFE_INTEGER });
  checkLimit(shape.maxKeys, limits.MAX_KEYS, "keys fit in a counter", "lower --max-keys, and narrow with --filter");
}

/** Returns the parsed probes. */
export function checkTrigger({ probes, filter }: Pick<EventRule, "probes" | "filter">): Probe[] {
  if (probes.length === 0) throw usage("no probe is given", "give one with -e, such as -e syscall:write");
  checkLimit(probes.length, limits.MAX_PROBES, "probes may be given", "use a glob");
  const parsed = probes.map(parseProbe);
  if (filter !== undefined) parseExpression(filter);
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

function checkIndexExpressions(expressions: readonly string[], dimensions: readonly Dimension[]): void {
  checkIndexCount(expressions.length, dimensions);
  dimensions.forEach((dimension, i) => {
    const { root } = parseExpression(expressions[i] ?? "");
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

/** Checks that a rule fits the counter's shape, and returns its parsed probes. */
export function checkRule(rule: Omit<Rule, "token">, shape: Shape): Probe[] {
  const probes = checkTrigger(rule);
  if (rule.sum !== undefined) parseExpression(rule.sum);
  if (rule.keyTemplate !== undefined) checkKeyTemplate(rule.keyTemplate, shape);
  if (rule.ustMode && !probes.some(({ kind }) => kind === "ust")) {
    throw usage("--ust-mode is only for ust: probes", "leave it out");
  }
  if (shape.kind === "indexed") checkIndexExpressions(rule.index ?? [], shape.dimensions);
  else if (rule.index) throw notIndexed();
  return probes;
}

/** A cgroup may also be given as /proc/PID/cgroup spells it. */
function realCgroup(path: string): string {
  const isCgroup = (candidate: string): boolean =>
    unlessErrno(["ENOENT", "ENOTDIR"], () => statfsSync(`${candidate}/`).type) === CGROUP2_MAGIC;
  const found = cgroupRoots.map((root) => join(root, path)).find(isCgroup);
  if (found) return realpathSync(found);
  throw new HitctlError("NO_SUCH_FILE", `${path} is not a cgroup`, {
    hint: "give a folder in a cgroup2 mount, such as /sys/fs/cgroup/system.slice",
  });
}

function checkProcess(pid: number): void {
  try {
    process.kill(pid, 0);
  } catch (cause) {
    if (errnoOf(cause) === "EPERM") return;
    throw new HitctlError("NO_SUCH_PROCESS", `there is no process ${pid}`, { hint: "check the id with ps", cause });
  }
}

/** Checks that what a scope names exists. */
export function resolveScope(scope: Scope): Scope {
  if (scope.pid !== undefined) checkProcess(scope.pid);
  return scope.cgroup === undefined ? scope : { ...scope, cgroup: realCgroup(scope.cgroup) };
}

/** The lowest token from 1 up that is above the small ones in use. */
export function nextToken(used: readonly { token: string }[]): string {
  const tokens = new Set(used.map(({ token }) => Number(token)));
  let next = 1;
  for (const token of tokens) if (token >= next && token < 2 ** 32) next = token + 1;
  while (tokens.has(next)) next++;
  return String(next);
}
