/**
 * Sees a return whose instruction is not known, by a breakpoint where the call returns to. No stack is changed, so
 * exceptions work. The caller's other ways to that place get breakpoints too, which show that a call was thrown out.
 */
import { FileCode } from "../../../symbols/code/file-code.ts";
import { otherWaysTo } from "../../../symbols/code/other-ways.ts";
import { withElf } from "../../../symbols/elf.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { editCode, writeCode } from "../../../sys/child/code-memory.ts";
import { mappingsOf } from "../../../sys/proc.ts";
import { codeIn, fileOf, isPatchable, loadOf } from "../patch/mapped-code.ts";
import { biased, type PlacedProbes } from "./placed.ts";
import { BREAKPOINT, canStepOver, servesFor, stepRoomOf } from "./step-over.ts";

/** False if the code there takes no breakpoint. */
export function watchReturnTo(tid: number, address: number, placed: PlacedProbes): boolean {
  const { planted } = placed;
  // A fork may have copied the code before the breakpoint was written, and the record of it after.
  if (planted.get(address)?.watches.includes(address)) return writeCode(tid, address, BREAKPOINT);
  const [mapping] = codeIn(tid, mappingsOf(tid, "utf8"), { start: address, end: address + 1 }).filter(isPatchable);
  const path = mapping && fileOf(mapping)?.path;
  if (!mapping || path === undefined) return false;

  const plantAll = (code: FileCode): boolean => {
    const bias = loadOf(code.elf.segments, mapping)?.bias ?? NaN;
    const stepRoom = biased(stepRoomOf(code.elf), bias);
    const plant = (at: number): boolean => {
      if (!code.isExecutable(at - bias) || !servesFor(stepRoom, at) || !canStepOver(code, at - bias)) return false;
      const known = placed.breakpointAt(at)?.original;
      const original = Buffer.from(known ?? BREAKPOINT);
      if (
        !known &&
        !editCode(tid, at, BREAKPOINT.length, (bytes) => void (bytes.copy(original), bytes.set(BREAKPOINT)))
      )
        return false;
      const watches = [...(planted.get(at)?.watches ?? []), address];
      planted.set(at, { original, stepRoom, inode: mapping.inode, watches });
      return true;
    };
    if (!plant(address)) return false;
    for (const way of otherWaysTo(code, address - bias)) plant(way + bias);
    return true;
  };
  return ifReadable(() => withElf(path, (elf) => plantAll(new FileCode(elf, [])))) ?? false;
}
