/** Where a string is put once it has been read, and what reading one needs. */
import type { Label, Listing, Register } from "../../../abi/bpf-instructions.ts";
import type { IntegerTerm } from "../../../query/expression/typed.ts";
import { STRING_WIDTH } from "../maps/rows.ts";
import type { EventGroup } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import type { Environment } from "./frame.ts";
import { Area, RESULT_SIZE, stringArea } from "./values/builder.ts";

/** A string in the scratch area, padded with zeros to `width`. */
export interface StringBuffer {
  /** Set for a string that is on the stack instead. */
  base?: Register;
  offset: number;
  width: number;
  /** The offset of the string's tag; undefined for a string that is always whole and readable. */
  tag: number | undefined;
}

export type TaggedBuffer = StringBuffer & { tag: number };

export interface StringReading {
  environment: Environment;
  exec: EventGroup["exec"];
  integer(term: IntegerTerm<Field>, unreadable: Label): Listing;
  /** Where to go, in place of giving up, when user memory cannot be read. */
  tryLater: Label | undefined;
}

/** Makes room for a routine's result and, only while the code from `generate` runs, for the rest of its area. */
export function inArea({ scratch }: Environment, generate: (buffer: TaggedBuffer) => Listing): [TaggedBuffer, Listing] {
  const offset = scratch.allocate(RESULT_SIZE);
  const buffer = { offset, width: STRING_WIDTH, tag: offset + Area.tag };
  return [buffer, scratch.scoped(() => (scratch.allocate(stringArea.size - RESULT_SIZE), generate(buffer)))];
}
