import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { call, callLong, hasFfi } from "./ffi.ts";
import { F_GETFL } from "../abi/linux.ts";
import { closingAfter } from "../common/cleanup.ts";

export { watchReadable } from "./ffi.ts";

/** A file descriptor with one owner. Closing it twice is harmless; using it afterwards is an error. */
export class Descriptor {
  constructor(private number: number | undefined) {}

  get fd(): number {
    if (this.number === undefined) throw new Error("descriptor used after it was closed");
    return this.number;
  }

  close(): void {
    if (this.number !== undefined) closeSync(this.number);
    this.number = undefined;
  }
}

const [SEEK_SET, SEEK_CUR] = [0, 1];

/** Returns a way to put `fd` back where it is now, if it is a file. A pipe or a terminal cannot be read again. */
export function bookmark(fd: number): () => void {
  if (!fstatSync(fd).isFile() || !hasFfi()) return () => {};
  const offset = callLong("lseek", fd, 0, SEEK_CUR);
  return () => void callLong("lseek", fd, offset, SEEK_SET);
}

/** The flags of the open file, such as O_NONBLOCK. */
export const statusFlags = (fd: number): number => call("fcntl", fd, F_GETFL, 0);

/** The first `limit` bytes of a file, or all if it is shorter. The file may be a pipe or a device, which has no size. */
export const readUpTo = (path: string | Buffer, limit: number): Buffer =>
  closingAfter(new Descriptor(openSync(path, "r")), ({ fd }) => {
    const chunks: Buffer[] = [];
    const buffer = Buffer.allocUnsafe(Math.min(limit, 1 << 20));
    for (let left = limit; left > 0;) {
      const count = readSync(fd, buffer, 0, Math.min(left, buffer.length), null);
      if (count === 0) break;
      chunks.push(Buffer.from(buffer.subarray(0, count)));
      left -= count;
    }
    return Buffer.concat(chunks);
  });
