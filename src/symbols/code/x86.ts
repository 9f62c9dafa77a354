/** The x86 disassembler. It takes tens of milliseconds to load, so callers first look at the bytes where they can. */
import { readFileSync } from "node:fs";
import type * as Iced from "iced-x86";
import { evaluateOwn, ownPath } from "../../sys/own-files.ts";

export type Instruction = Iced.Instruction;

let library: typeof Iced | undefined;

/** The package's script reads one file, its WebAssembly. */
const fs = { readFileSync: () => readFileSync(ownPath("disassemblerCode")) };

export const iced = (): typeof Iced => (library ??= evaluateOwn("disassembler", { fs }) as typeof Iced);

/** Decodes `code`, which is loaded at `address`. Each instruction is valid only until the next is asked for. */
export function* instructionsOf(code: Buffer, address: number, bits: 32 | 64): Generator<Instruction> {
  const { Decoder, DecoderOptions, Instruction } = iced();
  const decoder = new Decoder(bits, code, DecoderOptions.None);
  const instruction = new Instruction();
  try {
    decoder.ip = BigInt(address);
    while (decoder.canDecode) {
      decoder.decodeOut(instruction);
      yield instruction;
    }
  } finally {
    instruction.free();
    decoder.free();
  }
}

/** Where a direct jump or call goes, or undefined for any other instruction. */
export function branchTarget(instruction: Instruction): number | undefined {
  const { NearBranch32, NearBranch64 } = iced().OpKind;
  const kind = instruction.op0Kind;
  return kind === NearBranch64 || kind === NearBranch32 ? Number(instruction.nearBranchTarget) : undefined;
}

/** Where in one 64-bit instruction the displacement of its memory operand is. */
export function displacementOffset(bytes: Buffer): number {
  const { Decoder, DecoderOptions } = iced();
  const decoder = new Decoder(64, bytes, DecoderOptions.None);
  const instruction = decoder.decode();
  const offsets = decoder.getConstantOffsets(instruction);
  const offset = offsets.displacementOffset;
  for (const object of [offsets, instruction, decoder]) object.free();
  return offset;
}

/** The general registers that an instruction may change, by their full-width names. */
export function registersWritten(instruction: Instruction): Iced.Register[] {
  const { InstructionInfoFactory, OpAccess, RegisterExt } = iced();
  const factory = new InstructionInfoFactory();
  const info = factory.info(instruction);
  const used = info.usedRegisters() as Iced.UsedRegister[];
  const written = used
    .filter(({ access }) => access !== OpAccess.Read && access !== OpAccess.CondRead)
    .map(({ register }) => register)
    .filter((register) => RegisterExt.isGPR(register))
    .map((register) => RegisterExt.fullRegister(register));
  for (const object of [...used, info, factory]) object.free();
  return written;
}

/** Whether a direct jump in `code` leads to a wanted place, which is given as its distance from the start. */
export function jumpsTo(code: Buffer, bits: 32 | 64, isWanted: (distance: number) => boolean): boolean {
  for (const instruction of instructionsOf(code, 0, bits)) {
    const target = branchTarget(instruction);
    if (target !== undefined && instruction.flowControl !== iced().FlowControl.Call && isWanted(target)) return true;
  }
  return false;
}
