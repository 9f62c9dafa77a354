import {
  add,
  arsh,
  call,
  jump,
  jumpIf,
  load,
  loadConstant,
  lsh,
  mov,
  mul,
  rsh,
  type Instruction,
  type Label,
  type Listing,
  type Width,
} from "../../../abi/bpf-instructions.ts";
import type { IntegerType } from "../../../query/event.ts";
import type { IntegerTerm } from "../../../query/expression/typed.ts";
import type { FieldSource } from "../probes/hook.ts";
import { Tag, WORD } from "../maps/rows.ts";
import { CONTEXT, FRAME, narrow, pointTo, SCRATCH, Slot } from "./frame.ts";

/** Reads `size` bytes from the address in r3. */
export const readMemory = (memory: "user" | "kernel", size: Width, unreadable: Label): Listing => [
  pointTo("r1", FRAME, Slot.transfer),
  mov("r2", size),
  call(`probe_read_${memory}`),
  jumpIf("r0", "!=", 0, unreadable),
  load(size, "r0", FRAME, Slot.transfer),
];

/** The word that a field is in; for a string that is pointed to, its address. */
export function loadWord(source: FieldSource, size: Width, unreadable: Label): Listing {
  if (typeof source === "number") return load(8, "r0", FRAME, Slot.arguments + source * WORD);
  if (source === "ret") return load(8, "r0", FRAME, Slot.returnValue);
  if (source === "nr") return load(8, "r0", FRAME, Slot.syscallNumber);
  if (source === "unavailable") return jump(unreadable);
  switch (source.in) {
    case "context":
      return load(source.size, "r0", CONTEXT, source.offset);
    case "typed-context":
      return [pointTo("r3", CONTEXT, source.offset), readMemory("kernel", 8, unreadable)];
    case "constant":
      return loadConstant("r0", source.value);
    case "user-memory": {
      const { base, displacement, index } = source;
      return [
        load(8, "r3", CONTEXT, base),
        loadConstant("r1", displacement),
        add("r3", "r1"),
        index !== undefined && [load(8, "r1", CONTEXT, index.register), mul("r1", index.scale), add("r3", "r1")],
        readMemory("user", size, unreadable),
      ];
    }
    case "start":
      return [
        [load(1, "r0", SCRATCH, source.tag), jumpIf("r0", "==", Tag.UNREADABLE, unreadable)],
        load(8, "r0", SCRATCH, source.offset),
      ];
    case "inline-string":
    case "dynamic-string":
      throw new Error("a string in a record is not a word");
  }
}

export const loadInteger = (source: FieldSource, type: IntegerType, unreadable: Label): Listing => [
  loadWord(source, (type.bits / 8) as Width, unreadable),
  narrow("r0", type),
];

const fromBigEndian = (bytes: Width): Instruction => ({ opcode: 0xdc, dst: 0, src: 0, offset: 0, imm: 8 * bytes });

/** Reads the term's integer from the address in r0. */
export function readInteger({ memory, type, stored }: IntegerTerm & { op: "integer-at" }, unreadable: Label): Listing {
  const { bytes = (type.bits / 8) as Width, bigEndian = false, bitField } = stored ?? {};
  return [
    [mov("r3", "r0"), readMemory(memory, bytes, unreadable)],
    bigEndian && fromBigEndian(bytes),
    bitField
      ? [lsh("r0", 64 - bitField.shift - bitField.width), (type.signed ? arsh : rsh)("r0", 64 - bitField.width)]
      : type.signed && narrow("r0", type),
  ];
}
