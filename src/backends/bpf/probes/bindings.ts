/** Where and when a value's memory can be read. It is noted on the term, so that it is part of its fingerprint. */
import { isInputPointer } from "../../../abi/syscall-inputs.ts";
import { execOf } from "../../../query/expression/call-facts.ts";
import { subterms, type IntegerTerm, type Term } from "../../../query/expression/typed.ts";
import type { Field, Hook, HookEvent } from "./hook.ts";

/** Where a hit's stack is taken. */
export interface StackPlace {
  /** Whose function is probed. A system call or a tracepoint is in none. */
  in?: "user" | "kernel";
  /** "leaving" is the function's return instruction, and "returned" the instruction after its call. */
  at?: "inside" | "leaving" | "returned";
  replacesStack?: boolean;
}

export interface Binding {
  /** At the entry of a system call that only reads this memory: if it is not paged in, the exit can still tell. */
  waits?: true;
  /** A socket address may be in the kernel's memory. */
  mayBeInKernel?: true;
  stack?: StackPlace;
}

export type Bound<T> = T & { binding?: Binding };

export const bindingOf = (term: Bound<Term<Field>>): Binding => term.binding ?? {};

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

function stackPlaceOf(event: HookEvent, hook: Hook): StackPlace {
  if (hook.kind === "fentry") return { in: "kernel", at: "inside" };
  if (hook.kind === "kprobe") return { in: "kernel", at: hook.returns ? "returned" : "inside" };
  if (hook.kind === "uprobe") return { in: "user", at: hook.returns ? "returned" : event.ret ? "leaving" : "inside" };
  return { replacesStack: execOf(event) !== undefined };
}

function bindingFor(term: Term<Field>, event: HookEvent, hook: Hook): Binding {
  const phase = hook.kind === "syscall" ? hook.phase : undefined;
  const waitsFor = (address: IntegerTerm<Field>): Binding =>
    phase === "enter" && isLeftUnchanged(term, address, event) ? { waits: true } : {};
  if (term.op === "stack") return { stack: stackPlaceOf(event, hook) };
  if (term.op === "process") return term.asked ? { waits: true } : {};
  if ("address" in term) return term.memory === "user" ? waitsFor(term.address) : {};
  if (term.op !== "lookup" || term.what !== "sockaddr") return {};
  const isUser = phase !== undefined || hook.kind === "uprobe" || event.provider === "syscalls";
  return isUser ? waitsFor(term.operand) : { mayBeInKernel: true };
}

/** Notes on each of `terms`, which were checked against this event, what it needs to know of it. */
export function bindTerms(terms: readonly Bound<Term<Field>>[], event: HookEvent, hook: Hook): void {
  for (const term of terms) {
    const binding = bindingFor(term, event, hook);
    if (Object.keys(binding).length > 0) term.binding = binding;
  }
}
