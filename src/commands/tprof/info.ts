import type { Command } from "commander";
import { plural } from "../../common/text.ts";
import { propertyTable, table } from "../../output/report.ts";
import { defineCommand } from "../framework/define.ts";
import { backendOf, backendOption } from "../framework/options.ts";
import type { SamplingBackend, SamplerInfo } from "../../counting/sampler.ts";

type SamplerJson = { backend: SamplingBackend; counters: number; default_event: string };
export type InfoJson = SamplerJson &
  Pick<SamplerInfo, "version" | "ident" | "hardware" | "cpus"> & { record_size: number };
export type EventListJson = SamplerJson & { events: { name: string; table: string }[] };

export function register(tprof: Command): void {
  defineCommand(tprof, {
    usage: "info",
    summary: "show what takes the samples on this machine",
    examples: ["hitctl tprof info"],
    options: [backendOption()],
    async run({ options }) {
      const { profilerInfo } = await import("../../features/profiler/profiler.ts");
      const { backend, info } = await profilerInfo(backendOf(options));
      const { version, ident, hardware, counters, cpus, recordSize, defaultEvent } = info;
      const facts = { ident, hardware, counters, cpus, record_size: recordSize, default_event: defaultEvent };
      return {
        json: (): InfoJson => ({ backend, version, ...facts }),
        tables: () => [propertyTable({ backend, version: version ?? undefined, ...facts })],
      };
    },
  });

  defineCommand(tprof, {
    usage: "list",
    summary: "list the events that can be sampled here",
    examples: ["hitctl tprof list"],
    options: [backendOption()],
    async run({ options }) {
      const { profilerInfo } = await import("../../features/profiler/profiler.ts");
      const { backend, info } = await profilerInfo(backendOf(options));
      const { counters, defaultEvent, tables } = info;
      const events = tables.flatMap(({ title, events: names }) => names.map((name) => ({ name, table: title })));
      return {
        json: (): EventListJson => ({ backend, counters, default_event: defaultEvent, events }),
        tables: () => [
          table(events, [
            { title: "event", value: ({ name }) => name },
            { title: "table", value: (event) => event.table },
          ]),
        ],
        notes: [`${plural(counters, "counter")}; the default event is ${defaultEvent} (${backend})`],
      };
    },
  });
}
