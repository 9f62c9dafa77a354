import type { Command } from "commander";
import { parseInteger } from "../common/quantities.ts";
import { plural } from "../common/text.ts";
import { confirmation, table, memberColumns } from "../output/report.ts";
import type { KnownStatus } from "../objects/holder/control.ts";
import { defineCommand, defineGroup } from "./framework/define.ts";
import type { Time } from "../output/json-members.ts";
import type { HolderStatus } from "../objects/holder/protocol.ts";

const service = () => import("../objects/holder/control.ts");

export interface HolderJson {
  running: boolean;
  pid: number | null;
  version: string | null;
  started_at: Time | null;
  /** Null if the holder is of another version. */
  holding: HolderStatus["holding"] | null;
  log: string[];
}

const holderJson = (running: boolean, status?: KnownStatus): HolderJson => ({
  running,
  pid: status?.pid ?? null,
  version: status?.version ?? null,
  started_at: status?.startedAt ?? null,
  holding: status ? (status.holding ?? null) : [],
  log: status?.log ?? [],
});

export function register(parent: Command): void {
  const holder = defineGroup(parent, {
    usage: "holder",
    summary: "inspect or stop the process that keeps objects alive",
    description:
      "Objects of the lttng, ust, perf and tprof back ends die with their descriptors, so a small background " +
      "process holds them. Commands start it when they need it, and it ends when it holds nothing.",
  });
  defineCommand(holder, {
    usage: "status",
    summary: "show whether the holder runs, what it holds and what it has logged",
    examples: ["hitctl holder status --json | jq .running"],
    async run() {
      const status = await (await service()).holderStatus();
      const line = status
        ? `the holder is running: pid ${status.pid}, version ${status.version}`
        : "no holder is running";
      return {
        json: () => holderJson(status !== undefined, status),
        tables: () => [table(status?.holding ?? [], memberColumns({ backend: "text", object: "text" }))],
        notes: [line, ...(status?.log ?? [])],
      };
    },
  });
  defineCommand(holder, {
    usage: "stop",
    summary: "end the holder, whose counters and notifiers are then lost",
    examples: ["hitctl holder stop"],
    async run() {
      const status = await (await service()).stopHolder();
      const held = status.holding ? `, which held ${plural(status.holding.length, "object")}` : "";
      return confirmation(`stopped the holder (pid ${status.pid})${held}`, holderJson(false, status));
    },
  });
  defineCommand(holder, {
    usage: "serve [descriptors...]",
    summary: "be the holder",
    hidden: true,
    formats: [],
    async run({ args }) {
      const descriptors = args.map((text) => parseInteger(text, "a descriptor", { min: 3, max: 2 ** 31 - 1 }));
      await (await service()).serveAsHolder(descriptors);
    },
  });
}
