/** The flags that `run`, `counter` and `notifier` share. */
import type { KeyedShape, EventRule } from "../../counting/counter.ts";
import { statisticNames } from "../../counting/statistics.ts";
import { HitctlError } from "../../common/errors.ts";
import { splitExpressions } from "../../query/expression/parse.ts";
import { checkName, DEFAULT_MAX_KEYS } from "../../common/limits.ts";
import { splitProbes } from "../../query/probe.ts";
import { MAX_U64, parseBigInteger } from "../../common/quantities.ts";
import type { Names } from "../../objects/objects.ts";
import { choiceOption, flag, integerOption, listOption, valueOption, type OptionsOf, type Flag } from "./options.ts";
import type { Scope } from "../../query/scope.ts";
import { splitMatches } from "../../query/since.ts";

/** For a number whose real range depends on an object. */
export const ANY_INTEGER = { min: Number.MIN_SAFE_INTEGER, max: Number.MAX_SAFE_INTEGER };
export const NON_NEGATIVE = { min: 0, max: Number.MAX_SAFE_INTEGER };
export const POSITIVE = { min: 1, max: Number.MAX_SAFE_INTEGER };

export const eventOptions = () =>
  [
    listOption("-e, --event <probe>", "a probe, such as syscall:write; it repeats, and names take globs", splitProbes),
    valueOption("--filter <expression>", `only hits that pass, such as 'fd == 3 && comm == "ngin*"'`),
  ] as const;

export const probeOptions = () =>
  [
    ...eventOptions(),
    valueOption("--since <probe>", "pair each hit with an earlier one of this probe, for duration and start.NAME"),
    listOption("--match <values>", "what a pair has in common, each as END or END=START; by default tid", splitMatches),
  ] as const;

export const parseToken = (text: string, what: string): string =>
  parseBigInteger(text, what, { min: 0n, max: MAX_U64 }).toString();

type EventRuleOptions = OptionsOf<typeof probeOptions> & { token?: string };

export function eventRuleOf(options: EventRuleOptions, scope: Scope): Omit<EventRule, "token"> & { token?: string } {
  const { event: probes = [], filter, since, match, token } = options;
  return { probes, directory: workingDirectory(), filter, since, match, scope, token };
}

/** Only relative paths in probes need the working directory, so it is no error if that has been removed. */
export function workingDirectory(): string {
  try {
    return process.cwd();
  } catch {
    return "/proc/self/cwd";
  }
}

export const expressionsOption = <U extends string>(flags: U, help: string): Flag<U, string[]> =>
  listOption(flags, help, splitExpressions);

export const linesOption = (): Flag<"--lines", boolean> =>
  flag("--lines", "give each frame of a stack its file and line, and show inlined calls");

export const keyOptions = () =>
  [
    expressionsOption("--by <keys>", "what to count by, such as comm,fd, log2(count) or ustack; by default event"),
    linesOption(),
    valueOption("--stats <expression>", "also give its sum, minimum, maximum, mean and percentiles for each key"),
    integerOption("--max-keys <n>", `room for this many keys; by default ${DEFAULT_MAX_KEYS}`, POSITIVE),
  ] as const;

export function keyedShapeOf(options: OptionsOf<typeof keyOptions>): KeyedShape {
  const { by = ["event"], maxKeys = DEFAULT_MAX_KEYS, stats, lines } = options;
  return { kind: "keyed", by, maxKeys, ...(stats !== undefined && { stats }), ...(lines && { lines }) };
}

export const amountOptions = () =>
  [
    valueOption("--sum <expression>", "add this for each hit, in place of 1"),
    choiceOption("--ust-mode <mode>", "force one way of counting ust: probes", ["counter-events", "notifiers"]),
  ] as const;

export const rowOptions = () =>
  [
    choiceOption("--sort <order>", "order the rows by key, or by value or a statistic with the most first", [
      "key",
      "value",
      ...statisticNames,
    ]),
    integerOption("--limit <n>", "show only the first rows; the total still covers all", NON_NEGATIVE),
    flag("--zeros", "keep rows that are 0"),
  ] as const;

export const allOption = (noun: string): Flag<"--all", boolean> => flag("--all", `every ${noun}`);

/** For `NAME...|--all`. */
export function namesOf(args: string[], all: boolean | undefined): Names {
  if (all && args.length === 0) return "all";
  if (!all && args.length > 0) return args.map(checkName);
  throw new HitctlError("USAGE", all ? "a name cannot go with --all" : "no name is given", {
    hint: "give names, or --all",
  });
}
