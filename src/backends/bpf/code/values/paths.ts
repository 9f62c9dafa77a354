/** The routines that give the path of a file or a cgroup. A path is found from its end, so it is written backwards. */
import {
  add,
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  store,
  sub,
  type Instruction,
  type Listing,
} from "../../../../abi/bpf-instructions.ts";
import { NSFS_MAGIC, PID_FS_MAGIC, PIPEFS_MAGIC, SOCKFS_MAGIC } from "../../../../abi/linux.ts";
import { MAX_STRING_BYTES } from "../../../../common/text.ts";
import { cgroupIdAt, cgroupRoot } from "../../../../sys/kernel/cgroups.ts";
import { STRING_WIDTH } from "../../maps/rows.ts";
import { pointTo } from "../frame.ts";
import {
  AREA,
  Area,
  DRAFT_END,
  endWith,
  endWithDraft,
  endWithWordFor,
  globalRoutine,
  loop,
  storeText,
  stringRoutine,
  type Loop,
} from "./builder.ts";
import { DENTRY, findFile, loadMountRoot, loadName, loadPath, MOUNT, requireStillOpen, walkToRoot } from "./files.ts";
import { SECOND_WORD, type KernelMemory } from "./kernel-memory.ts";

const DELETED = " (deleted)";
const [SLASH, OPENING_BRACKET] = [0x2f, 0x5b];
/** Of the length in a `struct qstr`. */
const NAME_LENGTH = 4;

/** Enough for any path of PATH_MAX bytes; on an older kernel, for any that is not cut. Each has room for some mounts. */
const levels = (): Loop => loop(2048 + 64, 128 + 16);

const beginPath = (position: number): Listing => [
  store(8, AREA, Area.position, position),
  store(8, AREA, Area.mark, position),
];

/** Makes room for one more name by dropping all but the first bytes, of which more stay than a string can have. */
function makeRoom(): Listing {
  const [hasRoom, kept] = [new Label(), DRAFT_END - STRING_WIDTH];
  return [
    [
      load(8, "r3", AREA, Area.position),
      jumpIf("r3", ">", STRING_WIDTH, hasRoom),
      add("r3", AREA),
      add("r3", Area.draft),
    ],
    [pointTo("r1", AREA, Area.draft + kept), mov("r2", STRING_WIDTH), call("probe_read_kernel")],
    [store(8, AREA, Area.position, kept), hasRoom],
  ];
}

/** Puts a slash, and the r2 bytes at r3, before the draft. They are part of it after `keepName`. */
function copyName(unreadable: Label): Listing {
  const fits = new Label();
  return [
    [jumpIf("r2", "<=", MAX_STRING_BYTES, fits), mov("r2", MAX_STRING_BYTES), fits, load(8, "r1", AREA, Area.position)],
    [jumpIf("r1", "<=", STRING_WIDTH, unreadable), jumpIf("r1", ">", DRAFT_END, unreadable)],
    [
      sub("r1", "r2"),
      sub("r1", 1),
      store(8, AREA, Area.address, "r1"),
      add("r1", AREA),
      store(1, "r1", Area.draft, SLASH),
    ],
    [add("r1", Area.draft + 1), call("probe_read_kernel"), jumpIf("r0", "!=", 0, unreadable)],
  ];
}

const keepName: Listing = [load(8, "r1", AREA, Area.address), store(8, AREA, Area.position, "r1")];

/** The root has no name, and its path is a slash. */
function endPath(unreadable: Label): Listing {
  const named = new Label();
  return [
    [load(8, "r2", AREA, Area.position), load(8, "r1", AREA, Area.mark), jumpIf("r2", "!=", "r1", named)],
    [sub("r2", 1), jumpIf("r2", ">", DRAFT_END, unreadable), mov("r1", AREA), add("r1", "r2")],
    [store(1, "r1", Area.draft, SLASH), named, mov("r3", DRAFT_END), sub("r3", "r2"), endWithDraft()],
  ];
}

/** Ends with the kind of file that `DENTRY` is. An anonymous file has that as its name, often in brackets. */
function endWithKind(memory: KernelMemory, unreadable: Label): Listing {
  const [anonymous, named, bare] = [new Label(), new Label(), new Label()];
  const namespace = ["dentry.d_inode", "inode.i_private", "ns_common.ops", "proc_ns_operations.name"] as const;
  return [
    [memory.read(DENTRY, "dentry.d_sb"), memory.read("r0", "super_block.s_magic")],
    endWithWordFor({ pipe: PIPEFS_MAGIC, socket: SOCKFS_MAGIC, pidfd: PID_FS_MAGIC }),
    [jumpIf("r0", "!=", NSFS_MAGIC, anonymous), mov("r0", DENTRY), namespace.map((step) => memory.read("r0", step))],
    [jump(named), anonymous, loadName(memory, DENTRY), named],
    [pointTo("r1", AREA, Area.draft), mov("r2", STRING_WIDTH + 1), mov("r3", "r0"), call("probe_read_kernel_str")],
    [jumpIf("r0", "s<=", 1, unreadable), pointTo("r3", "r0", -1), mov("r2", 0), load(1, "r1", AREA, Area.draft)],
    [jumpIf("r1", "!=", OPENING_BRACKET, bare), mov("r2", 1), sub("r3", 2), bare, endWithDraft()],
  ];
}

/** For the `struct path` at r2. Its tests are those of the kernel's d_path. */
const pathAt = (memory: KernelMemory): Instruction =>
  globalRoutine("path", 1, (unreadable) => {
    const [pathless, inTree, linked] = [new Label(), new Label(), new Label()];
    const unlessOwnParent = (target: Label): Listing => [
      memory.read(DENTRY, "dentry.d_parent"),
      jumpIf("r0", "!=", DENTRY, target),
    ];
    const [deleted, begun] = [new Label(), new Label()];
    const copyOwnName = [
      [makeRoom(), memory.read(DENTRY, memory.offsetOf("dentry.d_name") + NAME_LENGTH, 4)],
      [
        store(8, AREA, Area.address, "r0"),
        loadName(memory, DENTRY),
        mov("r3", "r0"),
        load(8, "r2", AREA, Area.address),
      ],
      copyName(unreadable),
    ];
    const walk = { stopsAtOwnRoot: true, steps: levels(), copyName: copyOwnName, keepName, lost: unreadable };
    return [
      [mov("r0", "r2"), loadPath(memory, 0), jumpIf(DENTRY, "==", 0, unreadable)],
      [memory.read(DENTRY, "dentry.d_op"), jumpIf("r0", "==", 0, inTree)],
      [memory.read("r0", "dentry_operations.d_dname"), jumpIf("r0", "==", 0, inTree), unlessOwnParent(pathless)],
      [loadMountRoot(memory), jumpIf("r0", "==", DENTRY, inTree), pathless, endWithKind(memory, unreadable)],
      [inTree, memory.read(DENTRY, memory.offsetOf("dentry.d_hash") + SECOND_WORD), jumpIf("r0", "!=", 0, linked)],
      [unlessOwnParent(deleted), linked, beginPath(DRAFT_END), jump(begun)],
      [
        deleted,
        storeText(AREA, Area.draft + DRAFT_END - DELETED.length, DELETED),
        beginPath(DRAFT_END - DELETED.length),
      ],
      [begun, walkToRoot(memory, walk), endPath(unreadable)],
    ];
  });

/** Leaves in r2 the address of that member of the structure in r0. */
const pathIn = (memory: KernelMemory, member: "file.f_path" | "fs_struct.pwd", none: Label): Listing => [
  jumpIf("r0", "==", 0, none),
  pointTo("r2", "r0", memory.offsetOf(member)),
];

/** For the descriptor in r2. */
export const descriptorPath = (memory: KernelMemory): Instruction =>
  stringRoutine("descriptor's path", (unreadable) => [
    [findFile(memory, unreadable), pathIn(memory, "file.f_path", unreadable), mov("r1", AREA), pathAt(memory)],
    requireStillOpen(memory, unreadable),
  ]);

export const workingDirectory = (memory: KernelMemory): Instruction =>
  stringRoutine("working directory", (unreadable) => [
    [memory.fromTask("task_struct.fs"), pathIn(memory, "fs_struct.pwd", unreadable)],
    endWith(pathAt(memory)),
  ]);

export const programPath = (memory: KernelMemory): Instruction =>
  stringRoutine("program's path", (unreadable) => [
    [memory.fromTask("task_struct.mm", "mm_struct.exe_file"), pathIn(memory, "file.f_path", unreadable)],
    endWith(pathAt(memory)),
  ]);

/** For the id in r2, which must be that of the task's own cgroup. The path begins at hitctl's mount of the hierarchy. */
export const cgroupPath = (memory: KernelMemory): Instruction =>
  globalRoutine("cgroup's path", 1, (unreadable) => {
    const [NODE, PARENT] = [DENTRY, MOUNT];
    const [steps, atRoot] = [levels(), new Label()];
    const mount = cgroupRoot();
    const rootId = (mount === undefined ? undefined : cgroupIdAt(mount)) ?? 0n;
    return [
      [mov("r7", "r2"), memory.fromTask("task_struct.cgroups", "css_set.dfl_cgrp", "cgroup.kn"), mov(NODE, "r0")],
      [memory.read(NODE, "kernfs_node.id"), jumpIf("r0", "!=", "r7", unreadable)],
      [beginPath(DRAFT_END), steps.begin(unreadable)],
      [memory.read(NODE, "kernfs_node.id"), loadConstant("r1", rootId), jumpIf("r0", "==", "r1", atRoot)],
      [memory.read(NODE, memory.offsetOf("kernfs_node.parent", "kernfs_node.__parent")), mov(PARENT, "r0")],
      [jumpIf(PARENT, "==", 0, atRoot), makeRoom(), memory.read(NODE, "kernfs_node.name"), mov(NODE, "r0")],
      // The name is read twice: first for its length.
      [pointTo("r1", AREA, Area.text), mov("r2", STRING_WIDTH), mov("r3", NODE), call("probe_read_kernel_str")],
      [jumpIf("r0", "s<=", 0, unreadable), pointTo("r2", "r0", -1), mov("r3", NODE), copyName(unreadable)],
      [keepName, mov(NODE, PARENT), steps.again, atRoot, endPath(unreadable)],
    ];
  });
