/** Code that reads what the kernel knows of an open file: which inode it is, and its path. */
import {
  add,
  and,
  call,
  jump,
  jumpIf,
  Label,
  load,
  mov,
  mul,
  store,
  sub,
  type Listing,
  type Width,
} from "../../../abi/bpf-instructions.ts";
import { OVERLAYFS_SUPER_MAGIC } from "../../../abi/linux.ts";
import { readMemory } from "../code/fields.ts";
import { FRAME, LABEL, pointTo, SCRATCH, Slot, type Environment } from "../code/frame.ts";
import type { Kernel, OptionalMember } from "../kernel.ts";
import { WORD } from "../maps/rows.ts";
import { Ending, fileKey, NAME_BYTES, PATH_BYTES, seenFile } from "./seen-files.ts";

/** Of the text in a `struct qstr`, and of the dentry in a `struct path`. */
const SECOND_WORD = 8;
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
  private readonly words: Record<"file" | "held" | "dentry" | "mount" | "name", number>;

  constructor(
    private readonly environment: Environment,
    private readonly unreadable: Label,
  ) {
    const { scratch } = environment;
    const word = (): number => scratch.allocate(WORD);
    this.key = scratch.allocate(fileKey.size);
    this.words = { file: word(), held: word(), dentry: word(), mount: word(), name: scratch.allocate(STEM_BYTES + 2) };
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
    const [step, inMount, next] = [new Label(), new Label(), new Label()];
    const [atRoot, cut, done] = [new Label(), new Label(), new Label()];
    const { length, names, ending } = seenFile.offsets;
    const vfsmount = this.offset("mount.mnt");
    const moveOn = (word: "dentry" | "mount", member: OptionalMember): Listing => [
      [this.get(word), this.read(member), load(8, "r1", SCRATCH, this.words[word])],
      jumpIf("r0", "==", "r1", atRoot),
    ];
    return [
      [
        this.ownDentry(),
        this.put("dentry"),
        this.get("file"),
        this.read("file.f_path"),
        sub("r0", vfsmount),
        this.put("mount"),
      ],
      [mov("r0", 0), step, store(8, FRAME, Slot.loopIndex, "r0")],
      // At the root of a mount, the walk goes on from where that is mounted.
      [
        this.get("mount"),
        this.read(vfsmount),
        load(8, "r1", SCRATCH, this.words.dentry),
        jumpIf("r0", "!=", "r1", inMount),
      ],
      [this.get("mount"), this.read("mount.mnt_mountpoint"), this.put("dentry")],
      [moveOn("mount", "mount.mnt_parent"), this.put("mount"), jump(next)],
      [
        inMount,
        this.get("dentry"),
        this.nameOfDentry(),
        load(8, "r2", ENTRY, length),
        jumpIf("r2", ">=", PATH_BYTES, cut),
      ],
      [pointTo("r1", ENTRY, names), add("r1", "r2"), mov("r2", NAME_BYTES), call("probe_read_kernel_str")],
      [jumpIf("r0", "s<", 0, cut), load(8, "r1", ENTRY, length), add("r0", "r1"), store(8, ENTRY, length, "r0")],
      [moveOn("dentry", "dentry.d_parent"), this.put("dentry")],
      [next, load(8, "r0", FRAME, Slot.loopIndex), add("r0", 1), jumpIf("r0", "<", MAX_PATH_STEPS, step)],
      [cut, store(8, ENTRY, ending, Ending.CUT), jump(done)],
      [atRoot, store(8, ENTRY, ending, Ending.AT_ROOT), done],
    ];
  }
}
