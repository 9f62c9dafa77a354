/** Writes several bytes of code at once, although other threads may be running them. */
import { alignUp } from "../../../abi/layout.ts";
import type { Edit } from "../../../abi/x86-patches.ts";
import { closingAfter } from "../../../common/cleanup.ts";
import { ifReadable, InputFile } from "../../../symbols/input-file.ts";
import { writeCode } from "../../../sys/child/code-memory.ts";
import type { Inject } from "../../../sys/child/errand.ts";
import { readMemory } from "../../../sys/child/ptrace.ts";
import type { MappedCode } from "./mapped-code.ts";
import { PAGE } from "./room.ts";

const Remap = { MAYMOVE: 1, FIXED: 2, DONTUNMAP: 4 };

export interface EditedFile {
  mapping: MappedCode;
  path: string;
  /** Earlier edits that may vanish for a moment, as the jump to a gate may: the filter then counts the call. */
  revertible: readonly Edit[];
}

/**
 * The pages are moved away, edited and moved back, and each move is one step to every thread. In between, threads run
 * the file's own pages, so there must be no other difference from those. False if there is, and before Linux 5.13.
 */
export function editUnderThreads(tid: number, inject: Inject, edits: readonly Edit[], file: EditedFile): boolean {
  const { mapping, path, revertible } = file;
  const lowest = Math.min(...edits.map(({ address }) => address));
  const start = lowest - (lowest % PAGE);
  const size = alignUp(Math.max(...edits.map(({ address, code }) => address + code.length)), PAGE) - start;
  const offset = start - Number(mapping.start - mapping.offset);
  const expected = ifReadable(() => closingAfter(new InputFile(path), (input) => input.read(offset, size)));
  if (!expected) return false;
  for (const { address, code } of revertible) code.forEach((byte, i) => (expected[address - start + i] = byte));
  if (!readMemory(tid, BigInt(start), size).equals(expected)) return false;

  const aside = inject("mremap", start, size, size, Remap.MAYMOVE | Remap.DONTUNMAP, 0);
  if (aside < 0) return false;
  const isWritten = edits.every(({ address, code }) => writeCode(tid, address - start + aside, code));
  return inject("mremap", aside, size, size, Remap.MAYMOVE | Remap.FIXED, start) === start && isWritten;
}
