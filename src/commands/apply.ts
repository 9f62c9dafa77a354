import type { Command } from "commander";
import { plural } from "../common/text.ts";
import { table, type Report, memberColumns } from "../output/report.ts";
import type { Plan, Step } from "../features/apply/plan.ts";
import { defineCommand } from "./framework/define.ts";
import { backendOf, backendOption, flag, parsePath } from "./framework/options.ts";
import type { BackendName } from "../counting/backend.ts";

type ObjectJson = { kind: "counter" | "notifier"; name: string; backend: BackendName | undefined };
type StepJson = ObjectJson & Pick<Step<unknown>, "action" | "differences">;
export type ApplyJson = { dry_run: boolean; changed: boolean; objects: StepJson[] };

function planReport({ counters, notifiers }: Plan, dryRun: boolean): Report<ApplyJson> {
  const stepsJson = (kind: StepJson["kind"], steps: Step<{ name: string }>[]): StepJson[] =>
    steps.map(({ spec: { name }, actualBackend, action, differences }) => {
      return { kind, name, backend: actualBackend, action, differences };
    });
  const objects = [...stepsJson("counter", counters), ...stepsJson("notifier", notifiers)];
  const changes = objects.filter(({ action }) => action !== "unchanged").length;
  return {
    json: () => ({ dry_run: dryRun, changed: changes > 0, objects }),
    tables: () => [
      table(objects, [
        ...memberColumns({ kind: "text", name: "text", backend: "text", action: "text" }),
        { title: "differences", kind: "prose", value: ({ differences }) => differences.join(", ") || undefined },
      ]),
    ],
    notes: [`${dryRun ? "would change" : "changed"} ${changes} of ${plural(objects.length, "object")}`],
  };
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "apply <file>",
    summary: "make the counters and notifiers in a YAML or JSON file exist",
    description:
      "It makes what is missing or lost, attaches rules that were added to the file, and mends a counter whose " +
      "cgroup or probed file was replaced. A second run changes nothing, " +
      "and objects that the file does not name are left alone. If a step fails, the earlier ones are undone.",
    examples: ["hitctl apply /etc/hitctl/apply.yaml", "hitctl apply --dry-run --replace new.yaml"],
    options: [
      flag("--replace", "make anew an object that differs from the file, and discard its counts"),
      flag("--dry-run", "show what would change, and change nothing"),
      backendOption(),
    ],
    async run({ args: [path = ""], options }) {
      const { applyFile } = await import("../features/apply/apply.ts");
      const { replace = false, dryRun = false } = options;
      const plan = await applyFile(parsePath(path, "the file name"), { backend: backendOf(options), replace, dryRun });
      return planReport(plan, dryRun);
    },
  });
}
