/** Code that stops a process until user space has made it ready for counting. */
import { constants } from "node:os";
import { call, jump, jumpIf, Label, load, loadMap, mov, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { bytes, struct, u64 } from "../../../abi/layout.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { loadContext } from "../code/contexts.ts";
import { copy, FRAME, SCRATCH, Slot, TASK, type Environment } from "../code/frame.ts";
import { WORD } from "../maps/rows.ts";
import { fileKey } from "./seen-files.ts";

const PIDTYPE_PGID = 2;

/** A process that has been stopped. Its key is zero after a fork, and its pid if it could not be stopped after all. */
export const heldProcess = struct({ key: bytes(fileKey.size), pid: u64 });

export interface Holding {
  ring: BpfMap;
  /** A stop shows in the system calls of a parent and of other threads, so a rule that may count those spares them. */
  onlyLoneChildren: boolean;
}

/**
 * `key` and `pid` are where those are in the scratch area. Goes to `refused` if a debugger or a shell would take the
 * stop for one of its own.
 */
export function hold(
  holding: Holding,
  { key, pid }: { key: number; pid: number },
  environment: Environment,
  refused: Label,
): Listing {
  const { offsets } = environment.kernel;
  const [isChild, stop, stopped] = [new Label(), new Label(), new Label()];
  const signalOf = (task: "r0" | typeof TASK): Listing => load(8, "r0", task, offsets["task_struct.signal"] ?? 0);
  const group = (offsets["signal_struct.pids"] ?? 0) + PIDTYPE_PGID * WORD;
  const record = Slot.bank;
  return [
    [load(4, "r0", TASK, offsets["task_struct.ptrace"] ?? 0), jumpIf("r0", "!=", 0, refused)],
    [loadContext("ppid", environment, refused), jumpIf("r0", "==", process.pid, isChild)],
    holding.onlyLoneChildren && jump(refused),
    [
      signalOf(TASK),
      load(8, "r1", "r0", group),
      load(8, "r0", TASK, offsets["task_struct.real_parent"]),
      signalOf("r0"),
    ],
    [load(8, "r0", "r0", group), jumpIf("r0", "==", "r1", stop), jump(refused), isChild],
    holding.onlyLoneChildren && [
      signalOf(TASK),
      load(4, "r0", "r0", offsets["signal_struct.nr_threads"] ?? 0),
      jumpIf("r0", "!=", 1, refused),
    ],
    // The record has its room before the process is stopped, so that none is left stopped.
    [stop, loadMap("r1", holding.ring), mov("r2", heldProcess.size), mov("r3", 0), call("ringbuf_reserve")],
    [jumpIf("r0", "==", 0, refused), store(8, FRAME, record, "r0"), copy(["r0", 0], [SCRATCH, key], fileKey.size)],
    [mov("r1", constants.signals.SIGSTOP), call("send_signal_thread"), jumpIf("r0", "==", 0, stopped)],
    [store(8, SCRATCH, pid, 0), stopped, load(8, "r1", FRAME, record), load(8, "r0", SCRATCH, pid)],
    [store(8, "r1", heldProcess.offsets.pid, "r0"), mov("r2", 0), call("ringbuf_submit")],
    [load(8, "r0", SCRATCH, pid), jumpIf("r0", "==", 0, refused)],
  ];
}
