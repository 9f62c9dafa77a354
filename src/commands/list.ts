import type { Command } from "commander";
import { describeType, type EventField, type EventInfo } from "../query/event.ts";
import { table, memberColumns } from "../output/report.ts";
import { workingDirectory } from "./framework/counting-options.ts";
import { defineCommand } from "./framework/define.ts";
import { backendOf, backendOption, pathOption } from "./framework/options.ts";
import type { BackendName } from "../counting/backend.ts";

type FieldJson = { name: string; type: string };
export type ListJson = { probes: { name: string; backend: BackendName; fields: FieldJson[] }[] };

function fieldsOf({ fields, args, ret }: EventInfo): FieldJson[] {
  const all: EventField[] = fields.length > 0 ? [...fields] : args.map(({ type }, i) => ({ name: `arg${i}`, type }));
  if (ret && !all.some(({ name }) => name === "ret")) all.push({ name: "ret", type: ret.type });
  return all.map(({ name, type }) => ({ name, type: describeType(type) }));
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "list [glob]",
    summary: "list probes and their fields",
    description: "A glob that names no kind of probe looks through system calls, tracepoints and perf events.",
    examples: [
      "hitctl list 'syscall:open*'",
      "hitctl list '*write*'",
      "hitctl list 'uprobe:./app:*'",
      "hitctl list 'ust:*' --binary ./app",
    ],
    options: [pathOption("--binary <path>", "the program whose ust: tracepoints to list"), backendOption()],
    async run({ args: [glob = "*"], options }) {
      const { listEvents } = await import("../features/inspect/probes.ts");
      const where = { directory: workingDirectory(), binary: options.binary };
      const listed = await listEvents(glob, backendOf(options), where);
      const probes = listed.map(({ backend, event }) => ({ name: event.name, backend, fields: fieldsOf(event) }));
      const rows = probes.map(({ name, backend, fields }) => ({
        probe: name,
        backend,
        fields: fields.map((field) => `${field.name}:${field.type}`).join(", ") || undefined,
      }));
      const columns = memberColumns({ probe: "text", backend: "text", fields: "prose" });
      return { json: (): ListJson => ({ probes }), tables: () => [table(rows, columns)] };
    },
  });
}
