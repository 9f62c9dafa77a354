/** Code that reads what the kernel knows of an open file: which inode it is, and its path. */
import {
  add,
  and,
  call,
  callRoutine,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  mov,
  mul,
  store,
  type Listing,
  type Width,
} from "../../../abi/bpf-instructions.ts";
import { OVERLAYFS_SUPER_MAGIC } from "../../../abi/linux.ts";
import { readMemory } from "../code/fields.ts";
import { FRAME, LABEL, pointTo, SCRATCH, Slot, type Environment } from "../code/frame.ts";
import { countedLoop } from "../code/values/builder.ts";
import { DENTRY, loadName, loadPath, walkToRoot } from "../code/values/files.ts";
import { KernelMemory, SECOND_WORD } from "../code/values/kernel-memory.ts";
import type { Kernel, OptionalMember } from "../kernel.ts";
import { WORD } from "../maps/rows.ts";
import { Ending, fileKey, NAME_BYTES, PATH_BYTES, seenFile } from "./seen-files.ts";

const MAX_PATH_STEPS = 40;
/** Only so much of a name is compared. */
const STEM_BYTES = 46;

/** The register that points to the file's entry. */
export const ENTRY = LABEL;

/** Each begins with the seconds. */
const mtimeOffset = ({ offsets }: Kernel): number | undefined =>
  offsets["inode.i_mtime_sec"] ?? offsets["inode.__i_mtime"] ?? offsets["inode.i_mtime"];

export const canReadFiles = (kernel: Kernel): boolean =>
  mtimeOffset(kernel) !== undefined && kernel.offsets["mount.mnt"] !== undefined;

/** Any step that cannot be read goes to `unreadable`. */
export class FileCode {
  /** Offsets in the scratch area. */
  readonly key: number;
  private readonly words: Record<"file" | "held" | "name", number>;

  constructor(
    private readonly environment: Environment,
    private readonly unreadable: Label,
  ) {
    const { scratch } = environment;
    const word = (): number => scratch.allocate(WORD);
    this.key = scratch.allocate(fileKey.size);
    this.words = { file: word(), held: word(), name: scratch.allocate(STEM_BYTES + 2) };
  }

  private offset(member: OptionalMember): number {
    return this.environment.kernel.offsets[member] ?? 0;
  }

  /** From the address in r0 to the value at this offset from it. */
  read(at: OptionalMember | number, size: Width = 8): Listing {
    return [
      pointTo("r3", "r0", typeof at === "number" ? at : this.offset(at)),
      readMemory("kernel", size, this.unreadable),
    ];
  }

  private get = (word: keyof FileCode["words"]): Listing => load(8, "r0", SCRATCH, this.words[word]);
  private put = (word: keyof FileCode["words"]): Listing => store(8, SCRATCH, this.words[word], "r0");

  /** Leaves in r0 the file whose descriptor is in that stack slot. */
  fileOf(slot: number): Listing {
    return [
      [
        call("get_current_task"),
        this.read("task_struct.files"),
        this.read("files_struct.fdt"),
        this.read("fdtable.fd"),
      ],
      [load(8, "r1", FRAME, slot), and("r1", 0x7fffffff), mul("r1", WORD), add("r0", "r1"), this.read(0)],
    ];
  }

  /** Fills in the key of the file in r0, which the other methods then speak of. */
  identify(): Listing {
    const [isReal, isFile] = [new Label(), new Label()];
    const keep = (at: OptionalMember | number, field: "size" | "mtime"): Listing => [
      [load(8, "r0", SCRATCH, this.key), this.read(at)],
      store(8, SCRATCH, this.key + fileKey.offsets[field], "r0"),
    ];
    return [
      [this.put("file"), this.put("held"), this.read("file.f_inode"), this.read("inode.i_sb")],
      [this.read("super_block.s_magic"), jumpIf("r0", "!=", OVERLAYFS_SUPER_MAGIC, isReal)],
      // An overlay's file holds the layer's file, and since Linux 6.13 a structure that begins with its address.
      [this.get("file"), this.read("file.private_data"), this.put("held"), this.read(0)],
      [jumpIf("r0", "s>=", 0, isFile), this.put("held"), isFile, isReal],
      [this.get("held"), this.read("file.f_inode"), store(8, SCRATCH, this.key, "r0")],
      [keep("inode.i_size", "size"), keep(mtimeOffset(this.environment.kernel) ?? 0, "mtime")],
    ];
  }

  private readonly ownDentry = (): Listing => [this.get("file"), this.read(this.offset("file.f_path") + SECOND_WORD)];
  private readonly nameOfDentry = (): Listing => [
    this.read(this.offset("dentry.d_name") + SECOND_WORD),
    mov("r3", "r0"),
  ];

  /** Jumps if the file's name is one of the stems, alone or before a dot or a dash. */
  jumpIfNamed(stems: readonly string[], named: Label): Listing {
    const byte = (at: number): Listing => load(1, "r0", SCRATCH, this.words.name + at);
    const tests = stems.map((stem) => {
      const [whole, next] = [Buffer.from(stem), new Label()];
      const same = [...whole.subarray(0, STEM_BYTES)].map((value, at) => [byte(at), jumpIf("r0", "!=", value, next)]);
      const ends = [0, 0x2d, 0x2e].map((value) => jumpIf("r0", "==", value, named));
      return [same, whole.length > STEM_BYTES ? jump(named) : [byte(whole.length), ends], next];
    });
    return [
      [this.ownDentry(), this.nameOfDentry(), pointTo("r1", SCRATCH, this.words.name), mov("r2", STEM_BYTES + 2)],
      [call("probe_read_kernel_str"), tests],
    ];
  }

  /** Writes the file's path into its entry, from the file up to the root of its mount namespace. */
  notePath(): Listing {
    return [this.get("file"), mov("r1", ENTRY), mov("r2", "r0"), notePath(this.environment.kernel)];
  }
}

/** The routine for the `seenFile` in r1 and the file in r2. */
export const notePath = (kernel: Kernel): Listing =>
  callRoutine("note path", () => pathIntoEntry(new KernelMemory(kernel, false)));

function pathIntoEntry(memory: KernelMemory): Listing {
  const [entry, copied] = ["r9", Slot.arguments] as const;
  const { length, names, ending } = seenFile.offsets;
  const [cut, done] = [new Label(), new Label()];
  const copyName = [
    [loadName(memory, DENTRY), mov("r3", "r0"), load(8, "r2", entry, length), jumpIf("r2", ">=", PATH_BYTES, cut)],
    [pointTo("r1", entry, names), add("r1", "r2"), mov("r2", NAME_BYTES), call("probe_read_kernel_str")],
    [jumpIf("r0", "s<", 0, cut), store(8, FRAME, copied, "r0")],
  ];
  const keepName = [
    load(8, "r0", FRAME, copied),
    load(8, "r1", entry, length),
    add("r0", "r1"),
    store(8, entry, length, "r0"),
  ];
  return [
    [mov(entry, "r1"), mov("r0", "r2"), loadPath(memory, memory.offsetOf("file.f_path"))],
    walkToRoot(memory, { stopsAtOwnRoot: false, steps: countedLoop(MAX_PATH_STEPS), copyName, keepName, lost: cut }),
    [store(8, entry, ending, Ending.AT_ROOT), jump(done), cut, store(8, entry, ending, Ending.CUT)],
    [done, mov("r0", 0), exit()],
  ];
}
