/**
 * What all generated code agrees on. r6 is the program's context, r7 the current task, r8 the number of the event's
 * label and r9 the scratch area. Any piece of code may overwrite r0 to r5, and leaves its result in r0.
 */
import {
  add,
  and,
  arsh,
  call,
  load,
  loadMap,
  lsh,
  loadConstant,
  mov,
  rebase,
  rsh,
  store,
  sub,
  xor,
  type Listing,
  type Register,
  type Label,
  jumpIf,
} from "../../../abi/bpf-instructions.ts";
import { alignUp } from "../../../abi/layout.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import type { IntegerType } from "../../../query/event.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import type { Kernel } from "../kernel.ts";
import { WORD } from "../maps/rows.ts";

export const CONTEXT = "r6";
export const TASK = "r7";
export const LABEL = "r8";
export const SCRATCH = "r9";
export const FRAME = "r10";

/** Stack slots of one word each, as offsets from the frame pointer. */
export const Slot = {
  /** A helper's key or output. */
  transfer: -8,
  loopIndex: -16,
  /** A test of the scope has this slot and the two above, and uses no other. */
  scope: -24,
  /** Which of the hook's events this hit is. */
  selector: -32,
  syscallNumber: -40,
  returnValue: -48,
  /** The hash map that hits go to. */
  bank: -56,
  /** What was saved at this call's entry, or 0. */
  savedCall: -64,
  /** The six arguments of a system call, upwards from here. */
  arguments: -112,
} as const;

const FIXED_STACK_BYTES = -Slot.arguments;
/** The kernel's 512, less the frame of a dispatcher that may call the program. */
const STACK_BYTES = 512 - 32;

/** Hands out room in the scratch area, which is on the stack if it fits and in a map if not. */
export class Scratch {
  private used = 0;
  size = 0;

  allocate(bytes: number): number {
    const offset = this.used;
    this.used += alignUp(bytes, WORD);
    this.size = Math.max(this.size, this.used);
    return offset;
  }

  /** What `generate` allocates is free again afterwards. */
  scoped<T>(generate: () => T): T {
    const { used } = this;
    const code = generate();
    this.used = used;
    return code;
  }
}

/** Where in a system call a program runs; "retry" is the exit of one whose strings could not be read at its entry. */
export type Phase = "enter" | "exit" | "retry";

/** The program that code is being generated for. `maps` owns the maps that only this program uses. */
export class Environment {
  readonly scratch = new Scratch();
  private readonly tables = new Map<string, BpfMap>();
  private readonly privateMaps = new Map<string, BpfMap>();
  private empty: BpfMap | undefined;

  constructor(
    readonly kernel: Kernel,
    readonly phase: Phase | undefined,
    private readonly maps: Cleanup,
  ) {}

  /** A read-only array map with this content. */
  constants(content: Buffer): BpfMap {
    const key = content.toString("latin1");
    const known = this.tables.get(key);
    if (known) return known;
    const map = this.maps.own(BpfMap.create({ type: "ARRAY", name: "table", valueSize: content.length, entries: 1 }));
    map.update(u32Bytes(0), content);
    this.tables.set(key, map);
    return map;
  }

  emptyTaskStorage(): BpfMap {
    return (this.empty ??= this.maps.own(BpfMap.taskStorage("empty", WORD)));
  }

  /** Code that leaves in r0 so many bytes that no other run of this program is using. */
  findPrivate(name: string, valueSize: number, kind: "per-cpu" | "per-task", failed: Label): Listing {
    const spec = { type: "PERCPU_ARRAY", name, valueSize, entries: 1 } as const;
    const create = (): BpfMap => (kind === "per-cpu" ? BpfMap.create(spec) : BpfMap.taskStorage(name, valueSize));
    const map = this.privateMaps.get(name) ?? this.maps.own(create());
    this.privateMaps.set(name, map);
    const find = kind === "per-cpu" ? [mov("r0", 0), lookUpIndex(map)] : [mov("r2", TASK), taskValue(map, true)];
    return [find, jumpIf("r0", "==", 0, failed)];
  }

  /** Code that points the scratch register at a map's value, for a scratch area that is not on the stack. */
  findScratchMap(kind: "per-cpu" | "per-task", failed: Label): Listing {
    return [this.findPrivate("scratch", this.scratch.size, kind, failed), mov(SCRATCH, "r0")];
  }

  /** For a program whose routines call one another so deeply that they need the stack's room. */
  keepScratchOffStack(): void {
    this.scratch.size = Math.max(this.scratch.size, STACK_BYTES);
  }
}

export const begin: Listing = [mov(CONTEXT, "r1"), call("get_current_task_btf"), mov(TASK, "r0")];

export const pointTo = (register: Register, base: Register, offset: number): Listing => [
  mov(register, base),
  offset !== 0 && add(register, offset),
];

/**
 * Runs `code` with a scratch area of `size` bytes on the stack. Before Linux 6.8 the verifier follows stack slots only
 * through the frame pointer: through any other register it takes distinct paths for the same, and removes live code.
 */
export function withScratchOnStack(size: number, code: Listing): Listing {
  const depth = FIXED_STACK_BYTES + size;
  return size === 0 ? code : [pointTo(SCRATCH, FRAME, -depth), rebase(code, SCRATCH, FRAME, depth)];
}

export const fitsOnStack = (scratchSize: number): boolean => FIXED_STACK_BYTES + scratchSize <= STACK_BYTES;

const eachWord = (bytes: number, generate: (offset: number) => Listing): Listing =>
  Array.from({ length: bytes / WORD }, (_, word) => generate(word * WORD));

export const zero = (base: Register, offset: number, bytes: number): Listing => [
  bytes > 0 && mov("r1", 0),
  eachWord(bytes, (at) => store(8, base, offset + at, "r1")),
];

export const copy = (to: [Register, number], from: [Register, number], bytes: number): Listing =>
  eachWord(bytes, (at) => [load(8, "r1", from[0], from[1] + at), store(8, to[0], to[1] + at, "r1")]);

/** Clears the word in r1 from its first NUL on. Leaves r2 negative only if it has none, and loses r3. */
const clearFromNul = (): Listing => [
  // The lowest bit of r3 is then the top bit of the first NUL.
  [loadConstant("r2", -0x0101010101010101n), add("r2", "r1"), mov("r3", "r1"), xor("r3", -1), and("r3", "r2")],
  [loadConstant("r2", 0x8080808080808080n), and("r3", "r2")],
  [mov("r2", "r3"), sub("r2", 1), xor("r3", -1), and("r2", "r3"), and("r1", "r2")],
];

/**
 * Copies the task's name, padded with zeros, and loses r1 to r4. Some kernels leave the end of a longer, earlier name behind
 * the NUL, and nothing tells which do. Clearing it is quicker than the helper.
 */
export function copyComm(base: Register, offset: number, { offsets }: Kernel): Listing {
  const word = (at: number): Listing => load(8, "r1", TASK, offsets["task_struct.comm"] + at);
  return [
    [word(0), clearFromNul(), store(8, base, offset, "r1"), mov("r4", "r2"), arsh("r4", 63)],
    [word(8), and("r1", "r4"), clearFromNul(), store(8, base, offset + 8, "r1")],
  ];
}

/** Keeps the low bits that `type` has, and extends them by its sign. */
export function narrow(register: Register, { bits, signed }: Pick<IntegerType, "bits" | "signed">): Listing {
  return bits < 64 && [lsh(register, 64 - bits), (signed ? arsh : rsh)(register, 64 - bits)];
}

/** Looks up the index that is in r0 in an array map. */
export const lookUpIndex = (map: BpfMap): Listing => [
  store(4, FRAME, Slot.transfer, "r0"),
  loadMap("r1", map),
  pointTo("r2", FRAME, Slot.transfer),
  call("map_lookup_elem"),
];

/** The value of the task in r2, or 0. */
export const taskValue = (map: BpfMap, create = false): Listing => [
  loadMap("r1", map),
  mov("r3", 0),
  mov("r4", Number(create)),
  call("task_storage_get"),
];
