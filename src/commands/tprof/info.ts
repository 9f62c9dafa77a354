import type { Command } from "commander";
import { plural } from "../../common/text.ts";
import { propertyTable, table, memberColumns } from "../../output/report.ts";
import { defineCommand } from "../framework/define.ts";
import { backendOf, backendOption } from "../framework/options.ts";
import type { SamplingBackend, SamplerInfo } from "../../counting/sampler.ts";
import { service } from "./options.ts";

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
      const { backend, info } = await (await service()).profilerInfo(backendOf(options));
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
      const { backend, info } = await (await service()).profilerInfo(backendOf(options));
      const { counters, defaultEvent, tables } = info;
      const events = tables.flatMap(({ title, events: names }) => names.map((name) => ({ name, table: title })));
      const rows = events.map(({ name, table }) => ({ event: name, table }));
      return {
        json: (): EventListJson => ({ backend, counters, default_event: defaultEvent, events }),
        tables: () => [table(rows, memberColumns({ event: "text", table: "text" }))],
        notes: [`${plural(counters, "counter")}; the default event is ${defaultEvent} (${backend})`],
      };
    },
  });
}
