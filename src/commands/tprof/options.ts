/** The flags that the profiler's commands share. */
import { realpathSync } from "node:fs";
import { resolve } from "node:path";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { atFrequency, parseEventSpec } from "../../counting/event-spec.ts";
import { ALL_COUNTERS, type EventSpec, type ProfileOutput } from "../../counting/sampler.ts";
import { flag, integerOption, listOption, pathOption, sizeOption, type Flag } from "../framework/options.ts";

export const service = () => import("../../features/profiler/profiler.ts");

const DEFAULT_FILE = "tprof.out";

export const EVENT_SYNTAX =
  "An event is NAME[:uk][,SCALE]. The letters pick user mode, kernel mode or both. A busy CPU gives about 10,000 " +
  "samples a second; a SCALE multiplies that, and =N in its place takes a sample every N events. The nth -e is " +
  "counter n-1.";

export const eventOption = (): Flag<"--event", EventSpec[]> =>
  listOption("-e, --event <event>", "an event, as NAME[:uk][,SCALE]; may be repeated", parseEventSpec);

export const eventsOf = ({ event = [{}], frequency }: { event?: EventSpec[]; frequency?: number }): EventSpec[] =>
  frequency === undefined ? event : event.map((spec) => atFrequency(spec, frequency));

export const maskOption = (verb: string): Flag<"--mask", number> =>
  integerOption("--mask <mask>", `${verb} only these counters: bit n is the (n+1)th -e`, { min: 1, max: ALL_COUNTERS });

export const frequencyOption = (): Flag<"--frequency", number> =>
  integerOption("-F, --frequency <hertz>", "take this many samples in a second of CPU time", { min: 1, max: 100_000 });

export const targetService = () => import("../../features/profiler/profile-target.ts");

export const fileOptions = () =>
  [
    pathOption("-o, --output <file>", `the sample file; by default ${DEFAULT_FILE}`),
    flag("-g, --call-graph", "take call stacks too (Linux)"),
    sizeOption("--stack-size <bytes>", "how much of its stack each sample copies, such as 63k; it implies -g", {
      min: 0,
      max: 63 << 10,
    }).implies({ callGraph: true }),
    sizeOption("--buffer-size <bytes>", "the size of each CPU's ring (Linux)", { min: 4096, max: 2 ** 30 }),
  ] as const;

export function sampleFileOf({ output = DEFAULT_FILE }: { output?: string }): ProfileOutput {
  if (output === "-") {
    throw new HitctlError("USAGE", "samples cannot go to stdout", { hint: "name a file; ./- is one called -" });
  }
  let path = resolve(output);
  // In the holder, a path such as /dev/stdout would name a file of the holder's own.
  if (/^\/(dev\/(std|fd\/)|proc\/self\/)/.test(path)) path = unlessErrno(["ENOENT"], () => realpathSync(path)) ?? path;
  return { kind: "file", path, mode: 0o666 & ~process.umask() };
}
