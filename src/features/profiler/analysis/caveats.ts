import { caveatCodes, type Caveat } from "../../../counting/caveats.ts";
import { percentText } from "../../../counting/stacks.ts";
import { plural } from "../../../common/text.ts";
import type { Profile } from "./open-profile.ts";
import type { Symbolizer } from "../../../symbols/addresses/symbolizer.ts";

export interface SampleCounts {
  /** The samples that passed the filter, and those of them that have no function's name. */
  kept: number;
  unnamedKernel: number;
  unnamedUser: number;
  /** Those whose stacks are cut. */
  truncated: number;
  /** How many samples came before a damaged line of the metadata. */
  damagedAfter: number | undefined;
}

function completeness({ samples, metadata }: Profile, { damagedAfter }: SampleCounts): string[] {
  const problems: string[] = [];
  const { path, count, leftOver } = samples;
  if (leftOver > 0)
    problems.push(`${path} is cut off inside a record; its last ${plural(leftOver, "byte")} had to be left out`);
  if (!metadata) return problems;
  const { end, file } = metadata;
  if (damagedAfter !== undefined) {
    problems.push(
      `${file.path} is damaged, so samples after the first ${damagedAfter} have no stacks and may have wrong names`,
    );
  }
  if (!end) problems.push(`${file.path} has no end: the recording still runs, was killed, or that file is cut off`);
  else if (count < end.samples)
    problems.push(`${path} holds only ${count} of the ${end.samples} samples that were taken`);
  else if (count > end.samples) {
    problems.push(`${file.path} describes only ${end.samples} of the ${count} samples; the rest may have wrong names`);
  }
  return problems;
}

function whyUnnamed({ metadata, ignored }: Profile, counts: SampleCounts, problems: Symbolizer["problems"]): string[] {
  const reasons = [...problems]
    .slice(0, 3)
    .map(([path, problem]) => `${path} ${problem === "changed" ? "has changed since" : "is gone or unreadable"}`);
  if (problems.size > reasons.length)
    reasons.push(`${plural(problems.size - reasons.length, "more file")} gave no names`);
  if (ignored) reasons.push(ignored);
  else if (!metadata && counts.unnamedUser > 0) reasons.push("user addresses need the .meta file that hitctl writes");
  if (counts.unnamedKernel > 0 && !metadata?.functions.has(null)) reasons.push("--ksyms gives the kernel's symbols");
  return reasons;
}

export function analysisCaveats(profile: Profile, counts: SampleCounts, problems: Symbolizer["problems"]): Caveat[] {
  const recorded = (profile.metadata?.end?.caveats ?? []).filter(({ code }) => Object.hasOwn(caveatCodes, code));
  const caveats: Caveat[] = [
    ...recorded.map(({ code, message }) => ({ code, message })),
    ...completeness(profile, counts).map((message): Caveat => ({ code: "cut_short", message })),
  ];
  const unnamed = counts.unnamedKernel + counts.unnamedUser;
  const count = unnamed > 0 ? [`no function is known for ${unnamed} of ${plural(counts.kept, "sample")}`] : [];
  const message = [...count, ...whyUnnamed(profile, counts, problems)].join("; ");
  return message ? [...caveats, { code: "symbols_unknown", message }] : caveats;
}

export function stackCaveats({ metadata }: Profile, { kept, truncated }: SampleCounts, showsStacks: boolean): Caveat[] {
  const note = (message: string): Caveat[] => [{ code: "stacks_truncated", message }];
  if (metadata?.header.stacks && !metadata.header.unwound && showsStacks)
    return note(
      "this profile's stacks followed frame pointers alone, so any may be cut or lack a caller; take it again",
    );
  if (truncated === 0) return [];
  const share = `${truncated} of ${plural(kept, "sample")} (${percentText(truncated / kept)})`;
  return note(`the stacks of ${share} end before their root; deep ones need a larger --stack-size when sampling`);
}
