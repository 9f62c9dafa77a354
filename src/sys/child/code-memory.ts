/** Changes the code of a thread that is stopped under ptrace. Its process gets a private copy of each page. */
import { openSync, writeSync } from "node:fs";
import { closingAfter } from "../../common/cleanup.ts";
import { unlessErrno } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { callUnchecked } from "../ffi.ts";
import { PtraceRequest } from "./ptrace.ts";

const WORD = 8;

/**
 * Gives `change` the `size` bytes at `address`, and writes back what it makes of them. False if the memory is closed to
 * hitctl. Other threads may see any mixture of old and new bytes meanwhile.
 */
export function editCode(tid: number, address: number, size: number, change: (bytes: Buffer) => void): boolean {
  const start = address - (address % WORD);
  const old = BigInt64Array.from({ length: Math.ceil((address + size - start) / WORD) }, (_, i) =>
    BigInt(callUnchecked("ptrace", "long", PtraceRequest.PEEKTEXT, tid, start + i * WORD, 0)),
  );
  // A failure looks like a word of all ones, which is no code.
  if (old.includes(-1n)) return false;
  const words = old.slice();
  change(Buffer.from(words.buffer, address - start, size));
  return words.every(
    (word, i) =>
      word === old[i] || callUnchecked("ptrace", "long", PtraceRequest.POKETEXT, tid, start + i * WORD, word) === 0,
  );
}

/** Works where `readMemory` does not, as for a process of another user. Fewer bytes where the mapping ends. */
export function readCode(tid: number, address: number, size: number): Buffer {
  let code = Buffer.alloc(0);
  for (let wanted = size; wanted > 0 && !editCode(tid, address, wanted, (bytes) => (code = Buffer.from(bytes)));)
    wanted--;
  return code;
}

export const writeCode = (tid: number, address: number, code: Uint8Array): boolean =>
  editCode(tid, address, code.length, (bytes) => bytes.set(code));

/** Whether `code` is there afterwards. Nothing is written unless `expected` was there. */
export function replaceCode(tid: number, address: number, expected: Buffer, code: Buffer): boolean {
  let isThere = false;
  const replace = (bytes: Buffer): void => {
    if (bytes.subarray(0, expected.length).equals(expected)) bytes.set(code);
    isThere = bytes.subarray(0, code.length).equals(code);
  };
  return editCode(tid, address, Math.max(expected.length, code.length), replace) && isThere;
}

/** For many bytes at once. A kernel may be set to forbid this way to memory that is not writable. */
export const fillCode = (tid: number, address: number, code: Buffer): boolean =>
  unlessErrno(["EIO", "EACCES", "EPERM", "ENOENT", "ESRCH"], () =>
    closingAfter(new Descriptor(openSync(`/proc/${tid}/mem`, "r+")), ({ fd }) =>
      writeSync(fd, code, 0, code.length, address),
    ),
  ) === code.length;
