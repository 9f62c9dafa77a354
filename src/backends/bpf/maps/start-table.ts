/** Where starts wait for their ends. */
import type { Cleanup } from "../../../common/cleanup.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { Pairing } from "../probes/start-record.ts";

const MAX_STARTS = 1 << 16;
const MAX_SPARE_STARTS = 1 << 14;

export interface StartTable {
  /** Task storage, which costs a hit no hashing, where a thread has one start at a time. Otherwise a hash map. */
  main: BpfMap;
  /**
   * Beside a hash map: the latest of the starts that found it full, so that starts which never end cannot block it for
   * good. Also the latest starts outside the scope, so that their ends are not taken for unpaired.
   */
  spare?: BpfMap;
}

export function createStartTable({ by, record }: Pairing, keySize: number, cleanup: Cleanup): StartTable {
  if (by === "thread") return { main: cleanup.own(BpfMap.taskStorage("starts", record.size)) };
  const sizes = { keySize, valueSize: record.size };
  return {
    main: cleanup.own(BpfMap.create({ type: "HASH", name: "starts", ...sizes, entries: MAX_STARTS })),
    spare: cleanup.own(BpfMap.create({ type: "LRU_HASH", name: "spare", ...sizes, entries: MAX_SPARE_STARTS })),
  };
}
