/**
 * Code that finds which file an address of the current process is in. It reads the kernel's own tree of mappings, so it
 * needs no word from user space about a new process. It takes no lock, since a hit may come with interrupts off, and so
 * checks what it finds.
 */
import { BPF_NOEXIST } from "../../../abi/bpf.ts";
import {
  add,
  and,
  call,
  fetchAndAdd,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMap,
  loadMapValue,
  lsh,
  mov,
  mul,
  rsh,
  store,
  sub,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { pageSize } from "../../../sys/memory-map.ts";
import { FRAME, lookUpIndex, pointTo, zero } from "../code/frame.ts";
import type { AnyMember, KernelMemory } from "../code/values/kernel-memory.ts";
import { WORD } from "../maps/rows.ts";
import { notePath } from "../watch/file-code.ts";
import { heldProcess } from "../watch/hold-code.ts";
import { seenFile } from "../watch/seen-files.ts";
import { answer, AREA, Area, areaRoutine, get, inArea, KNOWN_MAPPINGS, knownMapping, put } from "./area.ts";
import { fileEntry, FileId, fileKey, FileState, MAX_FILES, stackStatus, type StackMaps } from "./maps.ts";

/** A link to a node of a maple tree has the node's type in its low byte. */
const NodeType = { LEAF: 1, RANGE: 2, RANGE_WITH_GAPS: 3 } as const;
const NODE_BYTES = 256;
const MAX_TREE_DEPTH = 8;
/** Another thread may be changing the tree. */
const ATTEMPTS = 3;
const VM_EXEC = 4;
const VDSO_NAME = Buffer.from("[vdso]\0\0").readBigUInt64LE();
const NAME_MASK = (1n << 56n) - 1n;

const MAPPING = "r6";
/** Linux 6.1 takes no key from the area. */
const [ID_SLOT, KEY_SLOT] = [-16, -16 - fileKey.size];

/** Before the first search. One for `anyMemory` finds data too. */
export const beginSearches = ({ anyMemory = false } = {}): Listing => [
  [put("mappingCount", 0), put("protection", anyMemory ? 0 : VM_EXEC)],
  Array.from({ length: KNOWN_MAPPINGS }, (_, i) => store(8, AREA, slotOf(i) + knownMapping.offsets.end, 0)),
];

const slotOf = (i: number): number => Area.mappings + i * knownMapping.size;

export class MappingCode {
  constructor(
    private readonly memory: KernelMemory,
    private readonly maps: StackMaps,
  ) {}

  /** Looks up the area's `address`, and fills in its `file` and `shift`. Answers 0 where there is no code. */
  find(): Listing {
    return inArea("find mapping", 0, () => {
      const { start, end, shift, file } = knownMapping.offsets;
      const known = Array.from({ length: KNOWN_MAPPINGS }, (_, i) => {
        const [at, next] = [slotOf(i), new Label()];
        return [
          [load(8, "r1", AREA, at + end), jumpIf("r0", ">=", "r1", next)],
          [load(8, "r1", AREA, at + start), jumpIf("r0", "<", "r1", next)],
          [load(8, "r1", AREA, at + shift), put("shift", "r1"), load(8, "r1", AREA, at + file), put("file", "r1")],
          [answer(1), next],
        ];
      });
      const [none, found] = [new Label(), new Label()];
      const attempt = [inArea("search mappings", 0, () => this.search()), jumpIf("r0", "!=", 0, found)];
      return [
        [get("r0", "address"), known, Array<Listing>(ATTEMPTS).fill(attempt), jump(none), found, get(MAPPING, "link")],
        [
          this.ofMapping("vm_area_struct.vm_flags"),
          get("r1", "protection"),
          and("r0", "r1"),
          jumpIf("r0", "!=", "r1", none),
        ],
        [this.identify(none), this.remember(), answer(1), none, answer(0)],
      ];
    });
  }

  /** For a program of its own, with the area in r1: answers with the id of the file at the address in r2, or with 0. */
  fileAt(): Listing {
    return areaRoutine("file at", 2, () => {
      const none = new Label();
      return [
        [put("address", "r2"), put("pid", "r3"), beginSearches({ anyMemory: true })],
        [this.find(), jumpIf("r0", "==", 0, none), get("r0", "file"), answer("r0"), none, answer(0)],
      ];
    });
  }

  private ofMapping(member: AnyMember): Listing {
    return this.memory.read(MAPPING, member);
  }

  /** Leaves the mapping in `link`, and answers whether it is one that has the address. */
  private search(): Listing {
    const { memory } = this;
    const [atLeaf, none] = [new Label(), new Label()];
    const root = memory.offsetOf("mm_struct.mm_mt") + memory.offsetOf("maple_tree.ma_root");
    const descend = [inArea("descend", 0, () => this.descend()), jumpIf("r0", "==", 0, atLeaf)];
    const compare = (member: AnyMember, condition: "<" | ">="): Listing => [
      [this.ofMapping(member), get("r1", "address")],
      jumpIf("r1", condition, "r0", none),
    ];
    return [
      [memory.fromTask("task_struct.mm"), mov("r7", "r0"), memory.read("r0", root), put("link", "r0")],
      [Array<Listing>(MAX_TREE_DEPTH).fill(descend), jump(none), atLeaf, get(MAPPING, "link")],
      [this.ofMapping("vm_area_struct.vm_mm"), jumpIf("r0", "!=", "r7", none)],
      [compare("vm_area_struct.vm_start", "<"), compare("vm_area_struct.vm_end", ">="), answer(1), none, answer(0)],
    ];
  }

  /** From the node in `link` to its child for the address. Answers 0 if that is no node. */
  private descend(): Listing {
    const [withGaps, chosen, isLast] = [new Label(), new Label(), new Label()];
    // A pivot is the last address of its child. A node that is not full has 0 after its last one.
    const choose = (type: "maple_range_64" | "maple_arange_64"): Listing => {
      const [pivots, slots] = [this.memory.offsetOf(`${type}.pivot`), this.memory.offsetOf(`${type}.slot`)];
      const count = (slots - pivots) / WORD;
      const tests = Array.from({ length: count }, (_, i) => [
        [load(8, "r0", AREA, Area.buffer + slots + i * WORD), load(8, "r1", AREA, Area.buffer + pivots + i * WORD)],
        [jumpIf("r1", ">=", "r2", chosen), i > 0 && jumpIf("r1", "==", 0, chosen)],
      ]);
      return [tests, load(8, "r0", AREA, Area.buffer + slots + count * WORD), jump(chosen)];
    };
    return [
      [get("r3", "link"), mov("r6", "r3"), rsh("r6", 3), and("r6", 0xf), and("r3", -NODE_BYTES)],
      [pointTo("r1", AREA, Area.buffer), mov("r2", NODE_BYTES), call("probe_read_kernel"), get("r2", "address")],
      [jumpIf("r6", "==", NodeType.RANGE_WITH_GAPS, withGaps), choose("maple_range_64")],
      [withGaps, choose("maple_arange_64"), chosen, put("link", "r0")],
      [jumpIf("r6", "<=", NodeType.LEAF, isLast), answer(1), isLast, answer(0)],
    ];
  }

  /** Fills in `file` and `shift`. The kernel's own mappings have operations and no file, and their data begin with a name. */
  private identify(none: Label): Listing {
    const { memory } = this;
    const [hasFile, done] = [new Label(), new Label()];
    return [
      [this.ofMapping("vm_area_struct.vm_start"), mov("r7", 0), sub("r7", "r0"), put("shift", "r7")],
      [this.ofMapping("vm_area_struct.vm_file"), jumpIf("r0", "!=", 0, hasFile), put("file", FileId.JIT)],
      [this.ofMapping("vm_area_struct.vm_ops"), jumpIf("r0", "==", 0, done), put("file", FileId.VDSO)],
      [this.ofMapping("vm_area_struct.vm_private_data"), memory.read("r0", 0), memory.read("r0", 0)],
      [loadConstant("r1", NAME_MASK), and("r0", "r1"), loadConstant("r1", VDSO_NAME)],
      [jumpIf("r0", "==", "r1", done), jump(none), hasFile],
      [inArea("number file", 0, () => this.numberFile()), jumpIf("r0", "==", 0, none), put("file", "r0")],
      [this.ofMapping("vm_area_struct.vm_pgoff"), lsh("r0", Math.log2(pageSize())), add("r0", "r7")],
      [put("shift", "r0"), done],
    ];
  }

  private remember(): Listing {
    const keep = (word: keyof typeof knownMapping.offsets): Listing =>
      store(8, "r7", Area.mappings + knownMapping.offsets[word], "r0");
    return [
      [get("r7", "mappingCount"), pointTo("r1", "r7", 1), put("mappingCount", "r1")],
      [and("r7", KNOWN_MAPPINGS - 1), mul("r7", knownMapping.size), add("r7", AREA)],
      [this.ofMapping("vm_area_struct.vm_start"), keep("start"), this.ofMapping("vm_area_struct.vm_end"), keep("end")],
      [get("r0", "shift"), keep("shift"), get("r0", "file"), keep("file")],
    ];
  }

  private readKey(): Listing {
    const { memory } = this;
    const keep = (word: keyof typeof fileKey.offsets): Listing =>
      store(8, FRAME, KEY_SLOT + fileKey.offsets[word], "r0");
    const seconds = memory.offsetOf("inode.i_mtime_sec", "inode.__i_mtime", "inode.i_mtime");
    return [
      [this.ofMapping("vm_area_struct.vm_file"), memory.read("r0", "file.f_inode"), mov("r7", "r0")],
      [memory.read("r7", "inode.i_sb"), memory.read("r0", "super_block.s_dev", 4), keep("device")],
      [memory.read("r7", "inode.i_ino"), keep("inode"), memory.read("r7", "inode.i_size"), keep("size")],
      [memory.read("r7", seconds), keep("seconds")],
      [memory.read("r7", memory.find("inode.i_mtime_nsec") ?? seconds + WORD, 4), keep("nanoseconds")],
    ];
  }

  /** Answers with the id of the file of the mapping in `link`, which is given one if it is new; with 0 if there is no room. */
  private numberFile(): Listing {
    const { ids, files, status } = this.maps;
    const [known, told, none] = [new Label(), new Label(), new Label()];
    const withKey = [loadMap("r1", ids), pointTo("r2", FRAME, KEY_SLOT)];
    const lookUp = [withKey, call("map_lookup_elem")];
    const entry = [load(8, "r0", FRAME, ID_SLOT), lookUpIndex(files), jumpIf("r0", "==", 0, none), mov("r8", "r0")];
    return [
      [get(MAPPING, "link"), this.readKey(), lookUp, jumpIf("r0", "!=", 0, known)],
      [loadMapValue("r1", status), mov("r0", 1), fetchAndAdd("r1", stackStatus.offsets.files, "r0")],
      [add("r0", FileId.FIRST), jumpIf("r0", ">=", MAX_FILES, none), store(8, FRAME, ID_SLOT, "r0"), entry],
      [this.ofMapping("vm_area_struct.vm_file"), mov("r2", "r0"), mov("r1", "r8"), notePath(this.memory.kernel)],
      [store(4, "r8", fileEntry.offsets.state, FileState.WANTED), withKey, pointTo("r3", FRAME, ID_SLOT)],
      // Of two CPUs that meet a new file at once, one gives its entry up.
      [mov("r4", BPF_NOEXIST), call("map_update_elem"), jumpIf("r0", "==", 0, told)],
      [store(4, "r8", fileEntry.offsets.state, FileState.UNUSED), told, lookUp, jumpIf("r0", "==", 0, none)],
      [known, load(8, "r0", "r0", 0), store(8, FRAME, ID_SLOT, "r0"), entry, this.askForTable()],
      [load(8, "r0", FRAME, ID_SLOT), answer("r0"), none, answer(0)],
    ];
  }

  /** If the entry in r8 has no table, tells user space through which process the file can be reached. */
  private askForTable(): Listing {
    const { state, start, end } = fileEntry.offsets;
    const done = new Label();
    return [
      [load(4, "r0", "r8", state), jumpIf("r0", "!=", FileState.WANTED, done)],
      [load(8, "r0", "r8", seenFile.offsets.pid), get("r7", "pid"), jumpIf("r0", "==", "r7", done)],
      [this.ofMapping("vm_area_struct.vm_start"), store(8, "r8", start, "r0")],
      [this.ofMapping("vm_area_struct.vm_end"), store(8, "r8", end, "r0"), store(8, "r8", seenFile.offsets.pid, "r7")],
      [zero(AREA, Area.buffer, heldProcess.size), loadMap("r1", this.maps.news), pointTo("r2", AREA, Area.buffer)],
      [mov("r3", heldProcess.size), mov("r4", 0), call("ringbuf_output"), done],
    ];
  }
}
