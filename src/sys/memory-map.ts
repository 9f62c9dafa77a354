import { call, callLong, viewMemory } from "./ffi.ts";
import { PROT_READ, PROT_WRITE, MAP_SHARED } from "../abi/linux.ts";

export const pageSize = (): number => call("getpagesize");

/** A shared mapping, which stays valid after its descriptor is closed. Touching `memory` after `close` crashes the process. */
export class MemoryMap {
  readonly memory: ArrayBuffer;
  readonly address: bigint;
  private mapped = true;

  constructor(fd: number, size: number, { offset = 0, writable = true } = {}) {
    this.address = callLong("mmap", 0, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, offset);
    this.memory = viewMemory(this.address, size);
  }

  close(): void {
    if (this.mapped) call("munmap", this.address, this.memory.byteLength);
    this.mapped = false;
  }
}
