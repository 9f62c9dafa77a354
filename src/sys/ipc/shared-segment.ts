import { call, callLong, viewMemory } from "../ffi.ts";

const IPC_PRIVATE = 0;
const IPC_RMID = 0;

/**
 * System V shared memory. Another process of this user attaches it by its id, with one call and with no descriptor or
 * path. It is removed at once, which on Linux means when the last process that has it ends.
 */
export class SharedSegment {
  readonly id: number;
  readonly memory: ArrayBuffer;
  private readonly address: bigint;

  constructor(size: number) {
    this.id = call("shmget", IPC_PRIVATE, size, 0o600);
    try {
      this.address = callLong("shmat", this.id, 0, 0);
    } finally {
      call("shmctl", this.id, IPC_RMID, 0);
    }
    this.memory = viewMemory(this.address, size);
  }

  /** Touching `memory` after this crashes the process. */
  close(): void {
    call("shmdt", this.address);
  }
}
