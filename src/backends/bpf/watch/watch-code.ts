/** The programs that see a process of the scope take up a file's code, by exec or mmap, before any of it runs. */
import {
  and,
  atomicAdd,
  call,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMap,
  loadMapValue,
  mov,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { MAP_ANONYMOUS, MAP_SHARED, PROT_EXEC, PROT_WRITE } from "../../../abi/linux.ts";
import { reportsChildReturn } from "../../../abi/ptrace.ts";
import type { SyscallEvent } from "../../../query/syscall-events.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { loadContext } from "../code/contexts.ts";
import {
  begin,
  CONTEXT,
  copy,
  FRAME,
  pointTo,
  SCRATCH,
  Slot,
  TASK,
  taskValue,
  withScratchOnStack,
  zero,
  type Environment,
} from "../code/frame.ts";
import type { Interest } from "../code/interest.ts";
import { requireScope, type ScopeMaps } from "../code/scope.ts";
import { eventsNamed, fetchArguments, identifyCall, onlyAtCalls, selectorOf } from "../code/syscall-frame.ts";
import { WORD } from "../maps/rows.ts";
import { ENTRY, FileCode } from "./file-code.ts";
import { hold, type Holding } from "./hold-code.ts";
import { fileKey, MAX_UNRELATED_FILES, seenFile, Verdict, watchStatus, type SeenFiles } from "./seen-files.ts";

export interface WatchSpec {
  files: SeenFiles;
  scope: ScopeMaps;
  stems: readonly string[];
  /** Whether files of other names are noted too. */
  notesUnrelated: boolean;
  /** Mapping a file at this offset asks for its key. */
  askingOffset: bigint;
  /** Task storage that marks the processes with links of their own, where any may need those. */
  followed: BpfMap | undefined;
  holding: Holding | undefined;
}

const argumentSlot = (i: number): number => Slot.arguments + i * WORD;
const [PROTECTION, FLAGS, DESCRIPTOR, OFFSET] = [argumentSlot(2), argumentSlot(3), argumentSlot(4), argumentSlot(5)];
const VERDICT = argumentSlot(0);
const MAX_ERRNO = 4095;

/** The older mmap of 32-bit programs takes its arguments from memory, and no loader uses it. */
const mmapCalls = (): SyscallEvent[] => [
  ...eventsNamed("mmap").filter(({ abi }) => abi === "native"),
  ...eventsNamed("mmap2"),
];

const forkCalls = (): SyscallEvent[] => ["fork", "clone", "clone3"].flatMap(eventsNamed);

/** There is no guard, since hitctl asks for a file's key from outside the scope. */
export const watchedCalls = ({ followed }: WatchSpec): Interest => ({
  selectors: [...mmapCalls(), ...(followed && reportsChildReturn ? forkCalls() : [])].map(selectorOf),
});

const ifSlotHas = (slot: number, bits: number, target: Label): Listing => [
  load(8, "r0", FRAME, slot),
  jumpIf("r0", "&", bits, target),
];

export class WatchCode {
  private readonly end = new Label();
  private readonly lost = new Label();
  private readonly file: FileCode;
  private readonly pid: number;

  constructor(
    private readonly spec: WatchSpec,
    private readonly environment: Environment,
  ) {
    this.file = new FileCode(environment, this.lost);
    this.pid = environment.scratch.allocate(WORD);
  }

  /** For sched_process_exec. It must be attached after the program that brings a process into scope there. */
  atExec(): Listing {
    const { file, environment } = this;
    return this.program([
      [store(8, FRAME, PROTECTION, PROT_EXEC), store(8, FRAME, FLAGS, 0), this.inScope()],
      [
        call("get_current_task"),
        file.read(environment.kernel.offsets["task_struct.mm"]),
        file.read("mm_struct.exe_file"),
      ],
      [file.identify(), this.noteFile()],
    ]);
  }

  /** For sys_exit. */
  atSyscallExit(): Listing {
    const { file, end, spec } = this;
    const { kernel } = this.environment;
    const [other, asked, wanted, identified] = [new Label(), new Label(), new Label(), new Label()];
    const isAsking = (target: Label): Listing => [
      load(8, "r0", FRAME, OFFSET),
      loadConstant("r1", spec.askingOffset),
      jumpIf("r0", "==", "r1", target),
    ];
    return this.program([
      [identifyCall("exit", kernel), onlyAtCalls(mmapCalls(), other)],
      [
        load(8, "r0", FRAME, Slot.returnValue),
        jumpIf("r0", ">=", -MAX_ERRNO, end),
        fetchArguments([2, 3, 4, 5], "exit", kernel),
      ],
      [
        ifSlotHas(FLAGS, MAP_ANONYMOUS, end),
        isAsking(identified),
        ifSlotHas(PROTECTION, PROT_EXEC | PROT_WRITE, wanted),
        jump(end),
      ],
      [
        wanted,
        this.inScope(),
        identified,
        file.fileOf(DESCRIPTOR),
        file.identify(),
        isAsking(asked),
        this.noteFile(),
        jump(end),
      ],
      [
        asked,
        loadMapValue("r2", spec.files.maps.watch),
        copy(["r2", watchStatus.offsets.answer], [SCRATCH, file.key], fileKey.size),
        jump(end),
      ],
      other,
      spec.followed !== undefined &&
        reportsChildReturn && [
          onlyAtCalls(forkCalls(), end),
          ifSlotHas(Slot.returnValue, -1, end),
          this.afterFork(spec.followed),
        ],
    ]);
  }

  /** For a kernel function that each new thread runs first, where its return from the fork is not reported. */
  atFirstRun(followed: BpfMap): Listing {
    return this.program(this.afterFork(followed));
  }

  /** For sched_process_fork, where neither of those can be had. The child cannot be stopped from its parent, so it is missed. */
  atFork(followed: BpfMap): Listing {
    const mm = this.environment.kernel.offsets["task_struct.mm"];
    return this.program([
      [this.markOf(followed, "task_struct.group_leader"), jumpIf("r0", "==", 0, this.end)],
      [
        load(8, "r0", CONTEXT, WORD),
        load(8, "r0", "r0", mm),
        load(8, "r1", TASK, mm),
        jumpIf("r0", "==", "r1", this.end),
      ],
      this.flag("missedFork"),
    ]);
  }

  private program(body: Listing): Listing {
    return [
      [begin, withScratchOnStack(this.environment.scratch.size, body), jump(this.end)],
      [this.lost, this.flag("lostRelated"), this.end, mov("r0", 0), exit()],
    ];
  }

  private flag(name: "lostRelated" | "lostUnrelated" | "missedFork"): Listing {
    return [loadMapValue("r1", this.spec.files.maps.watch), store(8, "r1", watchStatus.offsets[name], 1)];
  }

  private hold(refused: Label): Listing {
    const { holding } = this.spec;
    return holding ? hold(holding, { key: this.file.key, pid: this.pid }, this.environment, refused) : jump(refused);
  }

  private inScope(): Listing {
    return requireScope(this.spec.scope, this.environment, this.end, this.lost);
  }

  private withKey(map: BpfMap): Listing {
    return [loadMap("r1", map), pointTo("r2", SCRATCH, this.file.key)];
  }

  /** Leaves in r0 the mark of the task that these members lead to, or 0. */
  private markOf(followed: BpfMap, ...steps: ("task_struct.real_parent" | "task_struct.group_leader")[]): Listing {
    const { offsets } = this.environment.kernel;
    return [mov("r2", TASK), steps.map((step) => load(8, "r2", "r2", offsets[step])), taskValue(followed)];
  }

  private findVerdict(): Listing {
    const [unknown, named, found] = [new Label(), new Label(), new Label()];
    return [
      [this.withKey(this.spec.files.maps.verdicts), call("map_lookup_elem"), jumpIf("r0", "==", 0, unknown)],
      [load(8, "r0", "r0", 0), jump(found)],
      [unknown, this.file.jumpIfNamed(this.spec.stems, named), mov("r0", 0), jump(found)],
      [named, mov("r0", Verdict.UNDECIDED), found, store(8, FRAME, VERDICT, "r0")],
    ];
  }

  /** Points its register to the file's entry, which is made if there is none. */
  private findEntry(): Listing {
    const { seen, watch } = this.spec.files.maps;
    const [create, hasRoom, found] = [new Label(), new Label(), new Label()];
    const lookUp = [this.withKey(seen), call("map_lookup_elem"), mov(ENTRY, "r0")];
    const blank = this.environment.constants(Buffer.alloc(seenFile.size));
    return [
      [lookUp, jumpIf("r0", "!=", 0, found), ifSlotHas(VERDICT, -1, create)],
      [loadMapValue("r1", watch), load(8, "r0", "r1", watchStatus.offsets.unrelated)],
      [jumpIf("r0", "<", MAX_UNRELATED_FILES, hasRoom), this.flag("lostUnrelated"), jump(this.end)],
      [hasRoom, mov("r2", 1), atomicAdd("r1", watchStatus.offsets.unrelated, "r2")],
      // Of two processes that come at once, the one whose entry is refused leaves the path to the other.
      [create, this.withKey(seen), loadMapValue("r3", blank), mov("r4", 1), call("map_update_elem")],
      [store(8, FRAME, Slot.bank, "r0"), lookUp, jumpIf("r0", "==", 0, this.lost), ifSlotHas(Slot.bank, -1, found)],
      [this.file.notePath(), found],
    ];
  }

  private noteFile(): Listing {
    const { end, spec } = this;
    const [isData, isCode, related] = [new Label(), new Label(), new Label()];
    const [misplaced, inPlace] = [new Label(), new Label()];
    const [perProcess, unready, missed, noted] = [new Label(), new Label(), new Label(), new Label()];
    const set = (field: "ran" | "missed" | "misplaced"): Listing => store(8, ENTRY, seenFile.offsets[field], 1);
    return [
      // The segment with a library's semaphores is mapped after its code.
      [
        this.findVerdict(),
        ifSlotHas(PROTECTION, PROT_EXEC, isCode),
        ifSlotHas(VERDICT, Verdict.SEMAPHORES, isData),
        jump(end),
      ],
      [isData, ifSlotHas(FLAGS, MAP_SHARED, end), isCode],
      [!spec.notesUnrelated && [ifSlotHas(VERDICT, -1, related), jump(end)], related, this.findEntry()],
      [
        loadContext("pid", this.environment, this.lost),
        store(8, SCRATCH, this.pid, "r0"),
        store(8, ENTRY, seenFile.offsets.pid, "r0"),
      ],
      // The kernel puts no probes in a mapping that is shared or writable.
      [
        load(8, "r0", FRAME, PROTECTION),
        and("r0", PROT_EXEC | PROT_WRITE),
        jumpIf("r0", "==", PROT_EXEC | PROT_WRITE, misplaced),
      ],
      [ifSlotHas(FLAGS, MAP_SHARED, misplaced), jump(inPlace), misplaced, set("misplaced"), inPlace, set("ran")],
      [
        ifSlotHas(VERDICT, Verdict.UNDECIDED | Verdict.SEMAPHORES, unready),
        ifSlotHas(VERDICT, Verdict.PER_PROCESS, perProcess),
        jump(noted),
      ],
      [
        perProcess,
        spec.followed !== undefined && [
          this.markOf(spec.followed, "task_struct.group_leader"),
          jumpIf("r0", "!=", 0, noted),
        ],
      ],
      [unready, this.hold(missed), jump(noted), missed, set("missed"), noted],
    ];
  }

  /** In a new process whose parent has links of its own. One that shares its parent's memory is seen at its exec. */
  private afterFork(followed: BpfMap): Listing {
    const { file, end, environment } = this;
    const { offsets } = environment.kernel;
    const [mm, missed] = [offsets["task_struct.mm"], new Label()];
    return [
      [load(8, "r0", TASK, offsets["task_struct.group_leader"]), jumpIf("r0", "!=", TASK, end)],
      [this.markOf(followed, "task_struct.real_parent", "task_struct.group_leader"), jumpIf("r0", "==", 0, end)],
      [
        load(8, "r0", TASK, offsets["task_struct.real_parent"]),
        load(8, "r0", "r0", mm),
        load(8, "r1", TASK, mm),
        jumpIf("r0", "==", "r1", end),
      ],
      [
        this.inScope(),
        zero(SCRATCH, file.key, fileKey.size),
        loadContext("pid", environment, missed),
        store(8, SCRATCH, this.pid, "r0"),
      ],
      [this.hold(missed), jump(end), missed, this.flag("missedFork")],
    ];
  }
}
