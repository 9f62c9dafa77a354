/** Flags with strict parsers, and the types of their values. Each call makes a new Option, for one command. */
import { Option, type OptionValues } from "commander";
import { backendNames, type BackendChoice } from "../../counting/backend.ts";
import { HitctlError } from "../../common/errors.ts";
import { parseDuration, parseInteger, parseSize, type Range } from "../../common/quantities.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";

/** `what` is the flag, for errors. */
export type Parser<T> = (text: string, what: string) => T;

type CamelCase<Words> = Words extends `${infer First}-${infer Rest}`
  ? `${First}${Capitalize<CamelCase<Rest>>}`
  : Words & string;
/** Where commander puts a flag's value: `maxKeys` for `--max-keys <n>`. */
type AttributeOf<U extends string> = `${U} ` extends `${string}--${infer Long} ${string}` ? CamelCase<Long> : never;
/** Only the compiler sees this member. Its values are a parameter, so that those of several flags intersect. */
type Yielding<Values> = { yields?: (values: Values) => void };
/** A flag that commander spells `U`. */
export type Flag<U extends string, Value> = Option & Yielding<{ [Name in AttributeOf<U>]?: Value }>;
/** What a command line gives for the flags that `MakeFlags` returns. */
export type OptionsOf<MakeFlags extends () => readonly Option[]> =
  ReturnType<MakeFlags>[number] extends Yielding<infer All extends OptionValues> ? All : never;

export const flag = <U extends string>(flags: U, help: string): Flag<U, boolean> => new Option(flags, help);

const nameOf = (option: Option): string => option.long ?? option.short ?? option.flags;

/** A flag with a value. Giving it twice is an error, since the first would be ignored. */
export function valueOption<U extends string, T = string>(flags: U, help: string, parse?: Parser<T>): Flag<U, T> {
  const option = new Option(flags, help);
  let seen = false;
  return option.argParser((text) => {
    if (seen) throw new HitctlError("USAGE", `${nameOf(option)} is given twice`, { hint: "give it once" });
    seen = true;
    return parse ? parse(text, nameOf(option)) : text;
  });
}

/** A flag that repeats; its value is an array, or undefined. A parser that returns an array adds every item. */
export function listOption<U extends string, T = string>(
  flags: U,
  help: string,
  parse?: Parser<T[]> | Parser<T>,
): Flag<U, T[]> {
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

export function choiceOption<U extends string, T extends string>(
  flags: U,
  help: string,
  choices: readonly T[],
): Flag<U, T> {
  const option = valueOption(flags, help, (text, what) => parseChoice(text, what, choices));
  option.argChoices = [...choices];
  return option;
}

export const integerOption = <U extends string>(flags: U, help: string, range: Range<number>): Flag<U, number> =>
  valueOption(flags, help, (text, what) => parseInteger(text, what, range));

/** Its value is in milliseconds. */
export const durationOption = <U extends string>(flags: U, help: string): Flag<U, number> =>
  valueOption(flags, help, parseDuration);

/** Its value is in bytes. */
export const sizeOption = <U extends string>(flags: U, help: string, range: Range<number>): Flag<U, number> =>
  valueOption(flags, help, (text, what) => parseSize(text, what, range));

export function parsePath(text: string, what: string): string {
  if (text !== "") return text;
  throw new HitctlError("USAGE", `${what} is empty`, { hint: "give a path" });
}

export const pathOption = <U extends string>(flags: U, help: string): Flag<U, string> =>
  valueOption(flags, help, parsePath);

const backendChoices = ["auto", ...backendNames] as const;

export const backendOption = (): Flag<"--backend", BackendChoice> =>
  choiceOption("--backend <name>", "the back end; by default HITCTL_BACKEND, or auto", backendChoices);

export const backendOf = (options: { backend?: BackendChoice }): BackendChoice =>
  options.backend ?? parseChoice(process.env.HITCTL_BACKEND || "auto", "HITCTL_BACKEND", backendChoices);
