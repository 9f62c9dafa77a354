import { Machine } from "../abi/elf.ts";
import type { ElfFile } from "./elf.ts";
import type { UserArgument } from "./user-site.ts";

export const isGoProgram = (elf: ElfFile): boolean =>
  elf.sections.some(({ name }) => name === ".go.buildinfo" || name === ".gopclntab" || name === ".note.go.buildid");

const inRegister = (register: string, size: 4 | 8 = 8): UserArgument => ({
  size,
  signed: true,
  location: { kind: "register", register },
});

/** Where a function's first six integer arguments are when it is entered. */
export function entryArguments(elf: ElfFile): UserArgument[] {
  const positions = [0, 1, 2, 3, 4, 5];
  if (elf.header.machine === Machine.AARCH64) return positions.map((position) => inRegister(`x${position}`));
  if (elf.header.machine === Machine.I386) {
    return positions.map((position) => ({
      size: 4,
      signed: true,
      location: { kind: "memory", base: "rsp", offset: BigInt(4 + 4 * position) },
    }));
  }
  const registers = isGoProgram(elf)
    ? ["rax", "rbx", "rcx", "rdi", "rsi", "r8"]
    : ["rdi", "rsi", "rdx", "rcx", "r8", "r9"];
  return registers.map((register) => inRegister(register));
}

export const returnValue = (elf: ElfFile): UserArgument =>
  inRegister(elf.header.machine === Machine.AARCH64 ? "x0" : "rax", elf.bits === 32 ? 4 : 8);

/** A comparison with the stack guard at 16(%r14) and a branch, as hexadecimal: for small, large and huge frames. */
const GO_STACK_CHECK =
  /^(?:493b6610|(?:4c8d6424.{2}|4c8da424.{8}|4989e44981ec.{8}(?:72.{2}|0f82.{8}))4d3b6610)(?:76.{2}|0f86.{8})/;

/**
 * When a Go function grows its stack or is preempted, it starts again, and a probe on its first instruction would count
 * the call twice. This is the length of the check that decides so, on x86-64; 0 if there is none.
 */
export function goStackCheckLength(elf: ElfFile, address: bigint): number {
  const code = elf.bytesAt(address, 32)?.toString("hex") ?? "";
  return (GO_STACK_CHECK.exec(code)?.[0].length ?? 0) / 2;
}
