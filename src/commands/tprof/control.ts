/** The commands about the profile that the holder keeps. */
import type { Command } from "commander";
import { HitctlError } from "../../common/errors.ts";
import { ALL_COUNTERS, type Profile } from "../../counting/sampler.ts";
import { countsReport, statisticsReport } from "../../features/profiler/report/status.ts";
import { defineCommand } from "../framework/define.ts";
import { backendOf, backendOption, integerOption } from "../framework/options.ts";
import { scopeOf, scopeOptions, targetFlagIn } from "../framework/target-options.ts";
import {
  EVENT_SYNTAX,
  eventOption,
  eventsOf,
  fileOptions,
  frequencyOption,
  maskOption,
  sampleFileOf,
  targetService,
  service,
} from "./options.ts";

function onCpu({ backend, status }: Profile, cpu: number): Profile {
  if (status.counts.length === 0) return { backend, status };
  const counts = status.counts.filter((row) => row.cpu === cpu);
  if (counts.length > 0) return { backend, status: { ...status, counts } };
  throw new HitctlError("OUT_OF_RANGE", `the profile has no CPU ${cpu}`, {
    hint: `the last of its CPUs is ${status.counts.at(-1)?.cpu}`,
  });
}

export function register(tprof: Command): void {
  defineCommand(tprof, {
    usage: "start",
    summary: "start a profile that goes on in the background",
    description:
      "The holder writes the samples to the file until tprof stop. Without a target the whole system is sampled. While " +
      `a profile runs, --mask alone starts more of its counters.\n\n${EVENT_SYNTAX}`,
    examples: [
      "hitctl tprof start --pid 4242 -o prof.out",
      "hitctl tprof start -e cpu-clock:k,0.1 -e page-faults --mask 1  # only the first, for now",
    ],
    options: [
      eventOption(),
      frequencyOption(),
      maskOption("start"),
      ...fileOptions(),
      backendOption(),
      ...scopeOptions(),
    ],
    async run({ options }) {
      const { event, frequency, mask, output, callGraph, bufferSize, stackSize } = options;
      const request = {
        events: eventsOf(options),
        mask: mask ?? ALL_COUNTERS,
        ...(await targetService()).profileTargetOf(await scopeOf(options)),
        output: sampleFileOf(options),
        stacks: callGraph ?? false,
        bufferSize,
        stackSize,
      };
      const maskAlone =
        mask !== undefined &&
        (event ?? frequency ?? targetFlagIn(options) ?? output ?? callGraph ?? bufferSize) === undefined;
      const profile = await (await service()).startProfile(backendOf(options), request, maskAlone);
      return { ...statisticsReport(profile), tables: undefined };
    },
  });

  defineCommand(tprof, {
    usage: "stop",
    summary: "stop the profile, or some of its counters",
    description: "Stopping the last counter flushes the file and releases the device.",
    examples: ["hitctl tprof stop", "hitctl tprof stop --mask 0x2  # only the second -e"],
    options: [maskOption("stop"), backendOption()],
    async run({ options }) {
      return statisticsReport(await (await service()).stopProfile(backendOf(options), options.mask ?? ALL_COUNTERS));
    },
  });

  defineCommand(tprof, {
    usage: "stat",
    summary: "show how many samples were taken and lost",
    description:
      "sample counts those that were kept, overflow those that met a full buffer in the kernel, and dropbuf_sample " +
      "those in buffers that were thrown away. buf, emptybuf and dropbuf count buffers. After tprof stop the final " +
      "figures are shown, until the next start.",
    examples: ["hitctl tprof stat --json | jq .dropbuf_sample"],
    options: [backendOption()],
    async run({ options }) {
      return statisticsReport(await (await service()).requireProfile(backendOf(options)));
    },
  });

  defineCommand(tprof, {
    usage: "counts",
    summary: "show the totals of the profile's events on each CPU",
    description: "After tprof stop the final figures are shown, until the next start.",
    examples: ["hitctl tprof counts --cpu 0"],
    options: [integerOption("--cpu <cpu>", "only this CPU", { min: 0, max: 2 ** 31 - 1 }), backendOption()],
    async run({ options }) {
      const profile = await (await service()).requireProfile(backendOf(options));
      return countsReport(options.cpu === undefined ? profile : onCpu(profile, options.cpu));
    },
  });
}
