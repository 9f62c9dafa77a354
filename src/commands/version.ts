import type { Command } from "commander";
import { VERSION } from "../common/version.ts";
import { table } from "../output/report.ts";
import { defineCommand } from "./framework/define.ts";
import { backendOption } from "./framework/options.ts";
import type { Diagnosis } from "../counting/backend.ts";

export type VersionJson = Record<"version" | "node" | "system", string> & {
  backends: Record<string, Diagnosis["versions"]>;
};

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "version",
    summary: "show the versions of hitctl, Node, the kernel and the tracers",
    examples: ["hitctl version --json"],
    options: [backendOption()],
    async run({ options }) {
      const { release, type } = await import("node:os");
      const { diagnoseBackends } = await import("../features/inspect/diagnosis.ts");
      const backends = await diagnoseBackends(options.backend ?? "auto");
      const own = { node: process.versions.node, system: `${type()} ${release()} ${process.arch}` };
      const tracers = backends.flatMap(({ name, versions }) =>
        Object.entries(versions).map(([part, version]) => [`${name}: ${part}`, version]),
      );
      return {
        json: (): VersionJson => ({
          version: VERSION,
          ...own,
          backends: Object.fromEntries(backends.map(({ name, versions }) => [name, versions])),
        }),
        tables: () => [
          table(
            [["hitctl", VERSION], ...Object.entries(own), ...tracers],
            [
              { title: "component", value: ([name]) => name },
              { title: "version", value: ([, version]) => version },
            ],
          ),
        ],
      };
    },
  });
}
