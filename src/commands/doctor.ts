import type { Command } from "commander";
import { table, memberColumns } from "../output/report.ts";
import { defineCommand } from "./framework/define.ts";
import { exitStatuses } from "./framework/exit-status.ts";
import { backendOption } from "./framework/options.ts";
import type { BackendDiagnosis } from "../features/inspect/diagnosis.ts";
import type { Diagnosis } from "../counting/diagnosis.ts";

type StateJson = Pick<Diagnosis, "works" | "summary" | "hint"> & { path: string };
export type DoctorJson = { backends: BackendDiagnosis[]; state: StateJson };

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "doctor",
    summary: "say for each back end whether it works, or what is missing and how to get it",
    description:
      "It changes nothing. The exit status is 1 if no back end works, or the one given with --backend does not.",
    examples: ["hitctl doctor", "hitctl doctor --backend bpf --json | jq '.backends[0].features'"],
    options: [backendOption()],
    async run({ options, setStatus }) {
      const { diagnoseBackends, diagnoseState } = await import("../features/inspect/diagnosis.ts");
      const backends = await diagnoseBackends(options.backend ?? "auto");
      const state = diagnoseState();
      if (!backends.some(({ works }) => works)) setStatus(exitStatuses.failure);
      const parts = [...backends, { ...state, name: "state", features: [] }];
      const checks = parts.flatMap(({ name, works, summary, hint, features }) => [
        { check: name, works, detail: hint ? `${summary}; ${hint}` : summary },
        ...features.map((feature) => ({ ...feature, check: `${name}: ${feature.name}` })),
      ]);
      return {
        json: (): DoctorJson => ({ backends, state }),
        tables: () => [
          table(checks, [
            ...memberColumns({ check: "text", works: "text" }),
            { title: "detail", kind: "prose", value: ({ detail }) => detail || undefined },
          ]),
        ],
      };
    },
  });
}
