/** Turns a listing of eBPF instructions into bytes. */
import {
  CALL,
  EXIT,
  INSTRUCTION_SIZE,
  JUMP_ALWAYS,
  Label,
  type Assembled,
  type Instruction,
  type Listing,
} from "./bpf-instructions.ts";

function flatten(listing: Listing, instructions: Instruction[], places: Map<Label, number>): void {
  if (listing === false) return;
  if (listing instanceof Label) places.set(listing, instructions.length);
  else if ("opcode" in listing) instructions.push(listing);
  else for (const part of listing) flatten(part, instructions, places);
}

/** Appends each routine that is called, and aims the calls at it. */
function linkRoutines(instructions: Instruction[], places: Map<Label, number>): void {
  const starts = new Map<string, Label>();
  for (let at = 0; at < instructions.length; at++) {
    const current = instructions[at];
    if (!current?.routine) continue;
    const { name, generate } = current.routine;
    const target = starts.get(name) ?? new Label();
    if (!starts.has(name)) flatten([target, generate()], instructions, places);
    starts.set(name, target);
    instructions[at] = { ...current, target };
  }
}

/**
 * Encodes a listing, leaving out what cannot be reached, which the verifier would reject. Throws a RangeError if a
 * jump, offset or immediate does not fit.
 */
export function assemble(listing: Listing): Assembled {
  const instructions: Instruction[] = [];
  const places = new Map<Label, number>();
  flatten(listing, instructions, places);
  linkRoutines(instructions, places);
  const placeOf = (label: Label): number => {
    const place = places.get(label);
    if (place === undefined) throw new Error("a jump names a label that is not in the listing");
    return place;
  };

  const kept = new Uint8Array(instructions.length);
  for (const pending = [0]; pending.length > 0;) {
    const at = pending.pop() ?? 0;
    const current = instructions[at];
    if (!current || kept[at]) continue;
    kept[at] = 1;
    if (current.target) pending.push(placeOf(current.target));
    if (current.opcode !== EXIT && current.opcode !== JUMP_ALWAYS) pending.push(at + 1);
  }

  const slots = [0];
  instructions.forEach(({ opcode, target, high, verbatim }, at) => {
    if (opcode === JUMP_ALWAYS && target && placeOf(target) === at + 1) kept[at] = 0;
    const size = verbatim ? verbatim.code.length / INSTRUCTION_SIZE : high === undefined ? 1 : 2;
    slots.push((slots[at] ?? 0) + (kept[at] ? size : 0));
  });

  const code = Buffer.alloc((slots.at(-1) ?? 0) * INSTRUCTION_SIZE);
  const starts = new Map<number, Assembled["routines"][number]["global"]>();
  instructions.forEach(({ opcode, dst, src, offset, imm, high, target, routine, verbatim }, at) => {
    if (!kept[at]) return;
    const slot = slots[at] ?? 0;
    const start = slot * INSTRUCTION_SIZE;
    if (routine) starts.set(slots[placeOf(target as Label)] ?? 0, routine.global);
    for (const inner of verbatim?.routines ?? []) starts.set(slot + inner.slot, inner.global);
    if (verbatim) return void verbatim.code.copy(code, start);
    code[start] = opcode;
    code[start + 1] = dst | (src << 4);
    const distance = target && (slots[placeOf(target)] ?? 0) - slot - 1;
    code.writeInt16LE(opcode === CALL ? 0 : (distance ?? offset), start + 2);
    code.writeInt32LE(opcode === CALL ? (distance ?? imm) : imm, start + 4);
    if (high !== undefined) code.writeInt32LE(high, start + 12);
  });
  return { code, routines: [...starts].map(([slot, global]) => ({ slot, global })).sort((a, b) => a.slot - b.slot) };
}
