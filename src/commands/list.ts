import type { Command } from "commander";
import { describeType, type EventField, type EventInfo } from "../query/event.ts";
import { syscallNames } from "../query/syscall-events.ts";
import { groupNames, groupsOf, meaningOf, membersOf, type GroupName } from "../query/syscall-groups.ts";
import { table, memberColumns, type Report } from "../output/report.ts";
import { workingDirectory } from "./framework/counting-options.ts";
import { defineCommand } from "./framework/define.ts";
import { backendOf, backendOption, pathOption } from "./framework/options.ts";
import type { BackendName } from "../counting/backend.ts";

type FieldJson = { name: string; type: string };
type ProbeJson = { name: string; backend: BackendName; fields: FieldJson[]; groups?: GroupName[] };
export type ListJson = { probes: ProbeJson[]; groups?: { name: GroupName; meaning: string; members: string[] }[] };

function fieldsOf({ fields, args, ret }: EventInfo): FieldJson[] {
  const all: EventField[] = fields.length > 0 ? [...fields] : args.map(({ type }, i) => ({ name: `arg${i}`, type }));
  if (ret && !all.some(({ name }) => name === "ret")) all.push({ name: "ret", type: ret.type });
  return all.map(({ name, type }) => ({ name, type: describeType(type) }));
}

/** Each group, with the members that this architecture has. */
function groupsReport(): Report<ListJson> {
  const here = new Set(syscallNames());
  const groups = groupNames.map((name) => ({
    name,
    meaning: meaningOf(name),
    members: membersOf(name).filter((member) => here.has(member)),
  }));
  const rows = groups.map(({ name, meaning, members }) => ({ group: name, meaning, members: members.join(" ") }));
  const columns = memberColumns({ group: "name", meaning: "prose", members: "prose" });
  return { json: () => ({ probes: [], groups }), tables: () => [table(rows, columns)] };
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "list [glob]",
    summary: "list probes and their fields",
    description:
      "A glob that names no kind of probe looks through system calls, tracepoints and perf events. A group of " +
      "system calls, such as @io, lists its members, and @ lists every group.",
    examples: [
      "hitctl list 'syscall:open*'",
      "hitctl list '*write*'",
      "hitctl list @noisy",
      "hitctl list 'uprobe:./app:*'",
      "hitctl list 'ust:*' --binary ./app",
    ],
    options: [pathOption("--binary <path>", "the program whose ust: tracepoints to list"), backendOption()],
    async run({ args: [glob = "*"], options }) {
      if (/^(?:syscall(?:-exit)?:)?@\*?$/.test(glob)) return groupsReport();
      const { listEvents } = await import("../features/inspect/probes.ts");
      const where = { directory: workingDirectory(), binary: options.binary };
      const listed = await listEvents(glob, backendOf(options), where);
      const probes = listed.map(({ backend, event }): ProbeJson => {
        const groups = groupsOf(event.name);
        return { name: event.name, backend, fields: fieldsOf(event), ...(groups.length > 0 && { groups }) };
      });
      const rows = probes.map(({ name, backend, fields }) => ({
        probe: name,
        backend,
        fields: fields.map((field) => `${field.name}:${field.type}`).join(", ") || undefined,
      }));
      const columns = memberColumns({ probe: "text", backend: "text", fields: "prose" });
      const isAll = glob === "*" && probes.some(({ groups }) => groups);
      const notes = isAll
        ? [`system calls also go by the groups ${groupNames.join(", ")}; hitctl list @ shows them`]
        : [];
      return { json: (): ListJson => ({ probes }), tables: () => [table(rows, columns)], notes };
    },
  });
}
