/** What the event tells about a value, beyond its term. It is noted on the term, so that it is part of its fingerprint. */
import { isInputPointer } from "../../../abi/syscall-inputs.ts";
import { isInteger, subterms, type IntegerTerm, type Term } from "../../../query/expression/typed.ts";
import { fieldTerm } from "../../../query/own-fields.ts";
import type { Field, Hook, HookEvent } from "./hook.ts";

export type Exec = "execve" | "execveat";

export interface Binding {
  /** At the entry of a system call that only reads this memory: if it is not paged in, the exit can still tell. */
  waits?: true;
  /** The descriptor is one that the call has closed, and that another thread may have been given since. */
  isClosed?: true;
  /** The descriptor is a result, so -100 is an error and not the working directory. */
  isResult?: true;
  /** A socket address may be in the kernel's memory. */
  mayBeInKernel?: true;
  /** The length of a socket address, or a pointer to it. */
  addressLength?: IntegerTerm<Field>;
  /** At the entry of an exec, which asks for a program and its arguments. */
  asked?: { directory?: Field; filename: Field; vector: Field };
}

export type Bound<T> = T & { binding?: Binding };

export const bindingOf = (term: Bound<Term<Field>>): Binding => term.binding ?? {};

export const execOf = ({ shortName }: HookEvent): Exec | undefined =>
  shortName === "execve" || shortName === "execveat" ? shortName : undefined;

const isStringArgument = (term: Term<Field>): boolean =>
  term.op === "field" && term.type.kind === "string" && typeof term.field.source === "number";

/** Whether the term reads the memory of the process through an address that the event gives. */
export const readsUserMemory = (term: Term<Field>): boolean =>
  "memory" in term
    ? term.memory === "user"
    : isStringArgument(term) || (term.op === "lookup" && term.what === "sockaddr");

export const waitsForMemory = (term: Term<Field>): boolean => isStringArgument(term) || bindingOf(term).waits === true;

const fieldsIn = (term: Term<Field>): Field[] =>
  subterms(term).flatMap((part) => (part.op === "field" ? part.field : []));

const isPointer = ({ type }: Field): boolean => type.kind === "integer" && type.display === "address";

/** Calls such as prctl take a string in an integer argument, and `str(arg1)` says that this is one. */
function isLeftUnchanged(term: Term<Field>, address: IntegerTerm<Field>, { shortName }: HookEvent): boolean {
  const pointers = fieldsIn(address).filter(isPointer);
  if (pointers.length === 0) return term.op === "string-at" && !term.length;
  return pointers.every(({ name }) => isInputPointer(shortName, name));
}

function lengthBeside(pointer: IntegerTerm<Field>, { args, fields }: HookEvent): IntegerTerm<Field> | undefined {
  if (pointer.op !== "field") return undefined;
  const next = [args, fields].map((list) => list.find((_, i) => list[i - 1]?.name === pointer.field.name));
  const length = next.find((field) => field?.type.kind === "integer" && /addr_?len$/.test(field.name));
  return length && (fieldTerm(length) as IntegerTerm<Field>);
}

function askedOf(event: HookEvent): Binding["asked"] {
  const [directory, filename, vector] = execOf(event) === "execve" ? [undefined, ...event.args] : event.args;
  return filename && vector && { directory, filename, vector };
}

function bindingFor(term: Term<Field>, event: HookEvent, hook: Hook): Binding {
  const phase = hook.kind === "syscall" ? hook.phase : undefined;
  const waitsFor = (address: IntegerTerm<Field>): Binding =>
    phase === "enter" && isLeftUnchanged(term, address, event) ? { waits: true } : {};
  if (term.op === "process") return phase === "enter" && execOf(event) ? { waits: true, asked: askedOf(event) } : {};
  if ("address" in term) return term.memory === "user" ? waitsFor(term.address) : {};
  if (isInteger(term) || term.op !== "lookup" || term.what === "cgroup-path") return {};
  const { operand } = term;
  if (term.what === "sockaddr") {
    const isUser = phase !== undefined || hook.kind === "uprobe" || event.provider === "syscalls";
    return {
      ...waitsFor(operand),
      addressLength: lengthBeside(operand, event),
      ...(!isUser && { mayBeInKernel: true }),
    };
  }
  const field = operand.op === "field" ? operand.field : undefined;
  if (phase === "exit" && /^close(_range)?$/.test(event.shortName) && field?.source === 0) return { isClosed: true };
  return field && field.name === event.ret?.name ? { isResult: true } : {};
}

/** Notes on each of `terms`, which were checked against this event, what it needs to know of it. */
export function bindTerms(terms: readonly Bound<Term<Field>>[], event: HookEvent, hook: Hook): void {
  for (const term of terms) {
    const binding = bindingFor(term, event, hook);
    if (Object.keys(binding).length > 0) term.binding = binding;
  }
}
