/** Flags with strict parsers. Each call makes a new Option, for one command. */
import { resolve } from "node:path";
import { Option } from "commander";
import { backendNames, type BackendChoice } from "../../counting/backend.ts";
import type { Scope } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import { parseDuration, parseInteger, parseSize, type Range } from "../../common/quantities.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";

/** `what` is the flag, for errors. */
export type Parser<T> = (text: string, what: string) => T;

export const flag = (flags: string, help: string): Option => new Option(flags, help);

const nameOf = (option: Option): string => option.long ?? option.short ?? option.flags;

/** A flag with a value. Giving it twice is an error, since the first would be ignored. */
export function valueOption<T = string>(flags: string, help: string, parse?: Parser<T>): Option {
  const option = new Option(flags, help);
  let seen = false;
  return option.argParser((text) => {
    if (seen) throw new HitctlError("USAGE", `${nameOf(option)} is given twice`, { hint: "give it once" });
    seen = true;
    return parse ? parse(text, nameOf(option)) : text;
  });
}

/** A flag that repeats; its value is an array, or undefined. A parser that returns an array adds every item. */
export function listOption<T = string>(flags: string, help: string, parse?: Parser<T | T[]>): Option {
  const option = new Option(flags, help);
  return option.argParser((text, previous: unknown[] = []) =>
    previous.concat(parse ? parse(text, nameOf(option)) : text),
  );
}

export function parseChoice<T extends string>(text: string, what: string, choices: readonly T[]): T {
  const choice = choices.find((candidate) => candidate === text);
  if (choice !== undefined) return choice;
  throw new HitctlError("USAGE", `${what} cannot be '${text}'`, {
    hint: `${didYouMean(nearNames(text, choices))}the choices are ${choices.join(", ")}`,
  });
}

export function choiceOption(flags: string, help: string, choices: readonly string[]): Option {
  const option = valueOption(flags, help, (text, what) => parseChoice(text, what, choices));
  option.argChoices = [...choices];
  return option;
}

export const integerOption = (flags: string, help: string, range: Range<number>): Option =>
  valueOption(flags, help, (text, what) => parseInteger(text, what, range));

/** Its value is in milliseconds. */
export const durationOption = (flags: string, help: string): Option => valueOption(flags, help, parseDuration);

/** Its value is in bytes. */
export const sizeOption = (flags: string, help: string, range: Range<number>): Option =>
  valueOption(flags, help, (text, what) => parseSize(text, what, range));

export function parsePath(text: string, what: string): string {
  if (text !== "") return text;
  throw new HitctlError("USAGE", `${what} is empty`, { hint: "give a path" });
}

export const pathOption = (flags: string, help: string): Option => valueOption(flags, help, parsePath);

export interface BackendOptions {
  backend?: BackendChoice;
}

const backendChoices = ["auto", ...backendNames] as const;

export const backendOption = (): Option =>
  choiceOption("--backend <name>", "the back end; by default HITCTL_BACKEND, or auto", backendChoices);

export const backendOf = (options: BackendOptions): BackendChoice =>
  options.backend ?? parseChoice(process.env.HITCTL_BACKEND || "auto", "HITCTL_BACKEND", backendChoices);

export const PID_RANGE: Range<number> = { min: 1, max: 2 ** 31 - 1 };

export const scopeOptions = (): Option[] => [
  integerOption("--pid <pid>", "only this process, and the children that it starts from now on", PID_RANGE),
  pathOption("--cgroup <path>", "only this cgroup and those below it"),
  integerOption("--uid <uid>", "only processes of this user", { min: 0, max: 2 ** 32 - 2 }),
];

export const scopeOf = ({ pid, cgroup, uid }: Scope): Scope => ({
  pid,
  cgroup: cgroup === undefined ? undefined : resolve(cgroup),
  uid,
});
