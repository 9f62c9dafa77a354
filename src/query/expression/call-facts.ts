/** What an event tells about a path, an address or a command line, beyond the expression that asks for it. */
import { stringType, type EventField, type EventInfo } from "../event.ts";
import type { AskedExec, IntegerTerm } from "./typed.ts";

export type Exec = "execve" | "execveat";

export const execOf = ({ shortName }: EventInfo): Exec | undefined =>
  shortName === "execve" || shortName === "execveat" ? shortName : undefined;

/** Undefined but at the entry of an exec. */
export function askedBy<Field extends EventField>(event: EventInfo<Field>): AskedExec<Field> | undefined {
  if (!event.name.startsWith("syscall:") || !execOf(event)) return undefined;
  const [directory, filename, vector] = execOf(event) === "execve" ? [undefined, ...event.args] : event.args;
  return filename && vector && { directory, filename, vector };
}

/** The argument that follows a socket address, if it is the address's length or points to that. */
export function lengthBeside<Field extends EventField>(
  pointer: IntegerTerm<Field>,
  { args, fields }: EventInfo<Field>,
): IntegerTerm<Field> | undefined {
  if (pointer.op !== "field") return undefined;
  const next = [args, fields].map((list) => list.find((_, i) => list[i - 1]?.name === pointer.field.name));
  const field = next.find((one) => one && /addr_?len$/.test(one.name));
  return field?.type.kind === "integer" ? { op: "field", field, type: field.type } : undefined;
}

const pathArguments = /^(?:filename|pathname|path|oldname)$/;
const descriptorArguments = /^(?:fd|out_fd|fd_out|fdout)$/;

/** What `$ctx.path` stands for on this event: a system call's path argument, else its descriptor's path, else "". */
export function pathSourceOf({ name: event, args }: EventInfo): string {
  const fields = /^syscall(?:-exit)?:/.test(event) ? args : [];
  const path = fields.find(({ name, type }) => pathArguments.test(name) && type.kind === "string");
  const descriptor = fields.find(({ name }) => descriptorArguments.test(name));
  return path?.name ?? (descriptor ? `path(${descriptor.name})` : '""');
}

/** At such a return the descriptor has gone, and another thread may have been given its number. */
export const hasClosed = ({ name, shortName }: EventInfo): boolean =>
  name.startsWith("syscall-exit:") && (shortName === "close" || shortName === "close_range");

/** So the return has these, which its entry looked up. No expression can spell their names. */
export const closedFields = (["path", "peer"] as const).map((what) => ({
  name: `$closed ${what}`,
  type: stringType,
  needsStart: true,
  what,
}));
