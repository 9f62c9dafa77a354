import { closeSync } from "node:fs";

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
