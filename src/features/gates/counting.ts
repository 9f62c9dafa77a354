/** What a gated run counts, which flags, a budget and a baseline may each have a say in. */
import { HitctlError } from "../../common/errors.ts";
import { matchText, type Counting } from "../user-files/counting-fields.ts";

export type FullCounting = Omit<Counting, "probes" | "by"> & { probes: string[]; by: string[] };

const settings = ["probes", "by", "lines", "filter", "sum", "stats", "since", "match"] as const;
type Setting = (typeof settings)[number];

function settingText(counting: Counting, setting: Setting): string | undefined {
  if (setting === "probes") return counting.probes && [...new Set(counting.probes)].sort().join(", ");
  if (setting === "match") return counting.match && matchText(counting);
  if (setting === "lines") return counting.lines ? "true" : undefined;
  return setting === "by" ? counting.by?.join(",") : counting[setting]?.trim();
}

/** Each setting that the two do not share, with its text in both. */
export function differingSettings(one: Counting, other: Counting): [Setting, string | undefined, string | undefined][] {
  const textIn = (counting: Counting, setting: Setting): string | undefined =>
    setting === "match" ? matchText(counting) : settingText(counting, setting);
  return settings.flatMap((setting) => {
    const [first, second] = [textIn(one, setting), textIn(other, setting)];
    return first === second ? [] : [[setting, first, second]];
  });
}

/** Probes add up. The rest must agree, since the budget's limits were chosen for its own keys. */
export function withBudget(flags: Counting, budget: Counting, path: string): Counting {
  for (const setting of settings.filter((name) => name !== "probes")) {
    const [given, budgeted] = [settingText(flags, setting), settingText(budget, setting)];
    if (given === undefined || budgeted === undefined || given === budgeted) continue;
    throw new HitctlError("USAGE", `--${setting} is '${given}', but ${path} has ${setting} '${budgeted}'`, {
      hint: `leave out --${setting}, or change the budget`,
    });
  }
  return {
    probes: (flags.probes ?? budget.probes) && [...new Set([...(budget.probes ?? []), ...(flags.probes ?? [])])],
    by: flags.by ?? budget.by,
    lines: flags.lines ?? budget.lines,
    filter: flags.filter ?? budget.filter,
    sum: flags.sum ?? budget.sum,
    stats: flags.stats ?? budget.stats,
    since: flags.since ?? budget.since,
    match: flags.match ?? budget.match,
    maxKeys: flags.maxKeys ?? budget.maxKeys,
  };
}

/** A run counts what its baseline counted: otherwise keys would vanish, and pass, because nobody looked. */
export function withBaseline(asked: Counting, baseline: FullCounting, path: string): FullCounting {
  for (const [setting, given, saved] of differingSettings(asked, baseline)) {
    if (settingText(asked, setting) === undefined) continue;
    const had = saved === undefined ? `no ${setting}` : `${setting} '${saved}'`;
    throw new HitctlError("USAGE", `this run has ${setting} '${given}', but ${path} was saved with ${had}`, {
      hint: "leave that out to count what the baseline counted, or save a new one with --save-baseline alone",
    });
  }
  return { ...baseline, maxKeys: asked.maxKeys ?? baseline.maxKeys };
}
