/** The flags of the gates. Their values stay as typed, so that a plain run loads nothing that parses them. */
import { HitctlError } from "../../common/errors.ts";
import { flag, listOption, pathOption, valueOption, type Flag, type OptionsOf } from "../framework/options.ts";

const MAX_NAME_LENGTH = 200;

function parseName(text: string, what: string): string {
  if (text.trim() !== "" && text.length <= MAX_NAME_LENGTH) return text;
  throw new HitctlError("USAGE", `${what} takes 1 to ${MAX_NAME_LENGTH} characters`, {
    hint: "write it like unit-tests",
  });
}

export const nameOption = (): Flag<"--name", string> =>
  valueOption("--name <label>", "label the report, so that one job can hold several", parseName);

/** What judges counts, whether a run has just made them or `diff` has read them. */
export const judgingOptions = () =>
  [
    listOption("--max <glob=n>", "fail if the rows whose keys match sum to more; it repeats"),
    listOption("--min <glob=n>", "fail if they sum to less; it repeats"),
    pathOption("--budget <file>", "take probes, limits and the rules for noise from a YAML or JSON file"),
    listOption(
      "--tolerance <[glob=]amount>",
      "how far keys may rise above the baseline: 5%, 10, 5%+10 or any; it repeats",
    ),
    listOption("--ignore <glob>", "report these keys without judging them, such as the group @noisy; it repeats"),
    listOption("--rewrite <regex=text>", "replace such text in keys, and merge those that then agree; it repeats"),
    flag("--allow-inexact", "let an inexact result pass the gates"),
    pathOption("--junit <file>", "also write the verdict there, as JUnit XML"),
  ] as const;

export type JudgingOptions = OptionsOf<typeof judgingOptions>;

const gateOptions = (repeating: string) =>
  [
    pathOption("--baseline <file>", "count what this baseline counted, and fail if a key has risen or appeared"),
    pathOption("--save-baseline <file>", "save the counts, with the rules for noise, if nothing fails"),
    ...judgingOptions(),
    valueOption("--repeat <n>", `${repeating}, and give each key's median and spread`),
    valueOption("--retry <n>", "if only a gate fails, try again up to so many times"),
    flag("--explain", "count the failing keys again by caller and path; in a baseline, save those of every key"),
  ] as const;

export const gateGroup = (repeating: string) =>
  gateOptions(repeating).map((option) => option.helpGroup("Gates:").conflicts("perCpu"));

export const hasGates = (options: object): boolean =>
  gateOptions("").some((option) => option.attributeName() in options);
