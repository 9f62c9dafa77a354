/** Code that finds an open file, and walks from it to the root. */
import {
  add,
  jump,
  jumpIf,
  Label,
  load,
  mov,
  mul,
  store,
  sub,
  type Listing,
  type Register,
} from "../../../../abi/bpf-instructions.ts";
import { WORD } from "../../maps/rows.ts";
import { FRAME } from "../frame.ts";
import type { Loop } from "./builder.ts";
import { SECOND_WORD, type KernelMemory } from "./kernel-memory.ts";

/** The stack slots of these routines. */
const Local = { slot: -16, file: -24, rootDentry: -32, rootMount: -40, mountRoot: -48, sequence: -56, parent: -64 };

export const [DENTRY, MOUNT] = ["r6", "r7"] as const;

/** Leaves in r0 the file of the descriptor in r2. Takes r6 and r7. */
export const findFile = (memory: KernelMemory, none: Label): Listing => [
  [mov("r6", "r2"), memory.fromTask("task_struct.files", "files_struct.fdt"), mov("r7", "r0")],
  [memory.read("r7", "fdtable.max_fds", 4), jumpIf("r6", ">=", "r0", none)],
  [memory.read("r7", "fdtable.fd"), mul("r6", WORD), add("r0", "r6"), store(8, FRAME, Local.slot, "r0")],
  [memory.read("r0", 0), store(8, FRAME, Local.file, "r0"), jumpIf("r0", "==", 0, none)],
];

/** Another thread may have closed the file since `findFile`, and its memory may be another file's by now. */
export const requireStillOpen = (memory: KernelMemory, closed: Label): Listing => [
  [load(8, "r0", FRAME, Local.slot), memory.read("r0", 0)],
  [load(8, "r1", FRAME, Local.file), jumpIf("r0", "!=", "r1", closed)],
];

/** Fills `DENTRY` and `MOUNT` from the `struct path` that is at this offset from r0. */
export const loadPath = (memory: KernelMemory, offset: number): Listing => [
  [mov(MOUNT, "r0"), memory.read(MOUNT, offset + SECOND_WORD), mov(DENTRY, "r0")],
  [memory.read(MOUNT, offset), mov(MOUNT, "r0"), sub(MOUNT, memory.offsetOf("mount.mnt"))],
];

/** Leaves in r0 the dentry at the root of `MOUNT`, which is the first member of its `struct vfsmount`. */
export const loadMountRoot = (memory: KernelMemory): Listing => memory.read(MOUNT, "mount.mnt");

export const loadName = (memory: KernelMemory, dentry: Register): Listing =>
  memory.read(dentry, memory.offsetOf("dentry.d_name") + SECOND_WORD);

export interface Walk {
  /** Whether it ends at the root of the process, which may lie below that of its mount namespace. */
  stopsAtOwnRoot: boolean;
  steps: Loop;
  /** Copies the name of `DENTRY`. It runs again if the file was renamed meanwhile. */
  copyName: Listing;
  keepName: Listing;
  /** Where to go if the root is too far, or cannot be reached. */
  lost: Label;
}

/** Visits each name from `DENTRY` on `MOUNT` upwards, as the kernel does for /proc, and falls through at the root. */
export function walkToRoot(memory: KernelMemory, { stopsAtOwnRoot, steps, copyName, keepName, lost }: Walk): Listing {
  const [belowRoot, inMount, moved, atRoot] = [new Label(), new Label(), new Label(), new Label()];
  const keep = (slot: number): Listing => store(8, FRAME, slot, "r0");
  const unless = (register: Register, slot: number, target: Label): Listing => [
    load(8, "r1", FRAME, slot),
    jumpIf(register, "!=", "r1", target),
  ];
  const ownRoot = (): Listing => [
    [memory.fromTask("task_struct.fs"), add("r0", memory.offsetOf("fs_struct.root")), mov("r8", "r0")],
    [memory.read("r8", SECOND_WORD), keep(Local.rootDentry)],
    [memory.read("r8", 0), sub("r0", memory.offsetOf("mount.mnt")), keep(Local.rootMount)],
  ];
  return [
    [stopsAtOwnRoot && ownRoot(), loadMountRoot(memory), keep(Local.mountRoot), steps.begin(lost)],
    stopsAtOwnRoot && [
      unless(DENTRY, Local.rootDentry, belowRoot),
      unless(MOUNT, Local.rootMount, belowRoot),
      jump(atRoot),
    ],
    // At the root of a mount, the walk goes on from where that is mounted.
    [
      belowRoot,
      unless(DENTRY, Local.mountRoot, inMount),
      memory.read(MOUNT, "mount.mnt_mountpoint"),
      mov(DENTRY, "r0"),
    ],
    [memory.read(MOUNT, "mount.mnt_parent"), jumpIf("r0", "==", MOUNT, atRoot), mov(MOUNT, "r0")],
    [loadMountRoot(memory), keep(Local.mountRoot), steps.again],
    [inMount, memory.read(DENTRY, "dentry.d_seq", 4), keep(Local.sequence), jumpIf("r0", "&", 1, moved)],
    [memory.read(DENTRY, "dentry.d_parent"), jumpIf("r0", "==", DENTRY, lost), keep(Local.parent), copyName],
    [memory.read(DENTRY, "dentry.d_seq", 4), unless("r0", Local.sequence, moved)],
    [keepName, load(8, DENTRY, FRAME, Local.parent), moved, steps.again, atRoot],
  ];
}
