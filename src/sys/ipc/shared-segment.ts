import { bytes, i32, struct, u32 } from "../../abi/layout.ts";
import { call, callLong, viewMemory } from "../ffi.ts";

const IPC_PRIVATE = 0;
const IPC_RMID = 0;
const IPC_SET = 1;
const MODE = 0o600;

const shmidDs = struct({ key: i32, uid: u32, gid: u32, cuid: u32, cgid: u32, mode: u32, rest: bytes(88) });

/**
 * System V shared memory. A process of its owner, by default this user, attaches it by its id, with one call and with no
 * descriptor or path. It is removed at once, which on Linux means when the last process that has it ends.
 */
export class SharedSegment {
  readonly id: number;
  readonly memory: ArrayBuffer;
  private readonly address: bigint;

  constructor(size: number, owner?: number) {
    this.id = call("shmget", IPC_PRIVATE, size, MODE);
    try {
      if (owner !== undefined) call("shmctl", this.id, IPC_SET, shmidDs.encode({ uid: owner, mode: MODE }));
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
