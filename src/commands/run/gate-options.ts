/** The flags of the gates. Their values stay as typed, so that a plain run loads nothing that parses them. */
import { flag, listOption, pathOption, valueOption } from "../framework/options.ts";

/** What judges counts, whether a run has just made them or `diff` has read them. */
export const judgingOptions = () =>
  [
    listOption("--max <glob=n>", "fail if the rows whose keys match sum to more; it repeats"),
    listOption("--min <glob=n>", "fail if they sum to less; it repeats"),
    pathOption("--budget <file>", "take probes, limits and tolerances from a YAML or JSON file"),
    listOption(
      "--tolerance <[glob=]amount>",
      "how far keys may rise above the baseline: 5%, 10, 5%+10 or any; it repeats",
    ),
    flag("--allow-inexact", "let an inexact result pass the gates"),
    pathOption("--junit <file>", "also write the verdict there, as JUnit XML"),
  ] as const;

const gateOptions = (repeating: string) =>
  [
    pathOption("--baseline <file>", "count what this baseline counted, and fail if a key has risen or appeared"),
    pathOption("--save-baseline <file>", "save the counts, if nothing fails"),
    ...judgingOptions(),
    valueOption("--repeat <n>", `${repeating}, and give each key's median and spread`),
  ] as const;

export const gateGroup = (repeating: string) =>
  gateOptions(repeating).map((option) => option.helpGroup("Gates:").conflicts("perCpu"));

export const hasGates = (options: object): boolean =>
  gateOptions("").some((option) => option.attributeName() in options);
