import type { Command } from "commander";
import { VERSION } from "../common/version.ts";
import { propertyTable } from "../output/report.ts";
import { defineCommand } from "./framework/define.ts";
import { backendOption } from "./framework/options.ts";
import type { Diagnosis } from "../counting/diagnosis.ts";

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
      const versions = Object.fromEntries(backends.map((backend) => [backend.name, backend.versions]));
      const tracers = backends.flatMap(({ name, versions }) =>
        Object.entries(versions).map(([part, version]) => [`${name}: ${part}`, version] as const),
      );
      return {
        json: (): VersionJson => ({ version: VERSION, ...own, backends: versions }),
        tables: () => [
          propertyTable({ hitctl: VERSION, ...own, ...Object.fromEntries(tracers) }, "component", "version"),
        ],
      };
    },
  });
}
