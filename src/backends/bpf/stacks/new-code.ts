/** Under `run`, the programs that see the command take up code with no table, and stop it until there is one. */
import { constants } from "node:os";
import { exit, jump, jumpIf, Label, load, mov, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { MAX_ERRNO } from "../../../abi/errno.ts";
import { MAP_ANONYMOUS, PROT_EXEC } from "../../../abi/linux.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import { loadId } from "../code/contexts.ts";
import {
  begin,
  FRAME,
  lookUpIndex,
  SCRATCH,
  Slot,
  TASK,
  withScratchOnStack,
  zero,
  type Environment,
} from "../code/frame.ts";
import { requireScope, type ScopeMaps } from "../code/scope.ts";
import { eventsNamed, fetchArguments, identifyCall, onlyAtCalls } from "../code/syscall-frame.ts";
import { KernelMemory } from "../code/values/kernel-memory.ts";
import { WORD } from "../maps/rows.ts";
import { hold, type Holding } from "../watch/hold-code.ts";
import { fileKey } from "../watch/seen-files.ts";
import { findArea } from "./hit-code.ts";
import { MappingCode } from "./mapping-code.ts";
import { fileEntry, FileState, type StackMaps } from "./maps.ts";

interface NewCodeSpec {
  maps: StackMaps;
  scope: ScopeMaps;
  /** Left out where a stop would show in the counts. The table is then loaded while the process runs on. */
  holding: Holding | undefined;
}

/** `findAddress` leaves an address of the new code in r0, or goes to the label. */
function program(
  { maps, scope, holding }: NewCodeSpec,
  environment: Environment,
  findAddress: (none: Label) => Listing,
): Listing {
  const { kernel, scratch } = environment;
  const memory = new KernelMemory(kernel, false);
  const [address, pid, key] = [scratch.allocate(WORD), scratch.allocate(WORD), scratch.allocate(fileKey.size)];
  const end = new Label();
  const pending = memory.offsetOf("task_struct.pending") + memory.offsetOf("sigpending.signal");
  const stop = (spec: Holding): Listing => [
    [lookUpIndex(maps.files), jumpIf("r0", "==", 0, end), load(4, "r0", "r0", fileEntry.offsets.state)],
    // Other threads would see a stop as EINTR. Whoever has sent one already loads the tables too.
    [jumpIf("r0", "!=", FileState.WANTED, end), load(8, "r0", TASK, memory.offsetOf("task_struct.signal"))],
    [load(4, "r0", "r0", memory.offsetOf("signal_struct.nr_threads")), jumpIf("r0", "!=", 1, end)],
    [load(8, "r0", TASK, pending), jumpIf("r0", "&", 1 << (constants.signals.SIGSTOP - 1), end)],
    [zero(SCRATCH, key, fileKey.size), hold(spec, { key, pid }, environment, end)],
  ];
  const body = [
    [findAddress(end), store(8, SCRATCH, address, "r0"), requireScope(scope, environment, end, end)],
    [
      loadId("pid", environment, end),
      store(8, SCRATCH, pid, "r0"),
      findArea(environment, "kernel", end),
      mov("r1", "r0"),
    ],
    [load(8, "r2", SCRATCH, address), load(8, "r3", SCRATCH, pid), new MappingCode(memory, maps).fileAt()],
    holding !== undefined && stop(holding),
  ];
  return [begin, withScratchOnStack(scratch.size, body), jump(end), end, mov("r0", 0), exit()];
}

function mappedCode({ kernel }: Environment, none: Label): Listing {
  const isCode = new Label();
  const argument = (position: number): Listing => load(8, "r0", FRAME, Slot.arguments + position * WORD);
  return [
    [
      identifyCall("exit", kernel),
      onlyAtCalls(
        eventsNamed("mmap").filter(({ abi }) => abi === "native"),
        none,
      ),
    ],
    [fetchArguments([2, 3], "exit", kernel), argument(2), jumpIf("r0", "&", PROT_EXEC, isCode), jump(none), isCode],
    [argument(3), jumpIf("r0", "&", MAP_ANONYMOUS, none)],
    [load(8, "r0", FRAME, Slot.returnValue), jumpIf("r0", ">=", -MAX_ERRNO, none)],
  ];
}

/** They must be attached after those that watch for probed files, which may stop the same process. */
export function watchNewCode(spec: NewCodeSpec, attached: AttachedPrograms): void {
  attached.attachTyped("sys_exit", "library", (code) => program(spec, code, (none) => mappedCode(code, none)));
  attached.attachTyped("sched_process_exec", "program", (code) =>
    program(spec, code, () => new KernelMemory(code.kernel, false).fromTask("task_struct.mm", "mm_struct.start_code")),
  );
}
