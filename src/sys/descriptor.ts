import { closeSync } from "node:fs";
import { call } from "./ffi.ts";
import { F_GETFL } from "../abi/linux.ts";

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

/** The flags of the open file, such as O_NONBLOCK. */
export const statusFlags = (fd: number): number => call("fcntl", fd, F_GETFL, 0);
