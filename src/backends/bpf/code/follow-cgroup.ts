/** The program that finds the new cgroup of a unit or container as it is made, before any process can be in it. */
import {
  add,
  call,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMapValue,
  lsh,
  mov,
  or,
  rsh,
  store,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { OptionalMember } from "../kernel.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { STRING_WIDTH, WORD } from "../maps/rows.ts";
import { readMemory } from "./fields.ts";
import { CONTEXT, SCRATCH, withScratchOnStack, zero, type Environment } from "./frame.ts";
import { matchGlob } from "./glob.ts";
import { FIRST_IS_GONE, LEVEL_SHIFT, loadLaterId } from "./scope.ts";

const [CGROUP, NODE, NAME] = ["r6", "r7", "r8"] as const;
const MAX_DEPTH = 16;
const SLICE_END = Buffer.from(".slice\0\0").readBigUInt64LE();

export interface CgroupSearch {
  /** The last part of the cgroup's path. */
  name: string;
  /** For a unit: the id of the cgroup that it must lie below, with only slices between. */
  slicesUpTo: bigint | undefined;
  /** The id of the parent of the cgroup that has the name now, if one has. */
  firstParent: bigint | undefined;
  /** Gets the word of each such cgroup. */
  later: BpfMap;
  control: ControlMap;
}

/** For cgroup_mkdir. */
export function followCgroup(search: CgroupSearch, environment: Environment): Listing {
  const { name, slicesUpTo, firstParent, later, control } = search;
  const { scratch, kernel } = environment;
  const [named, found, failed, done] = [new Label(), new Label(), new Label(), new Label()];
  const buffer = { offset: scratch.allocate(STRING_WIDTH), width: STRING_WIDTH, tag: undefined };

  /** Reads the first of these members that the kernel has. */
  function read(base: Register, members: OptionalMember[], size: 4 | 8 = 8): Listing {
    const offset = members.map((member) => kernel.offsets[member]).find((one) => one !== undefined);
    if (offset !== undefined) return [mov("r3", base), add("r3", offset), readMemory("kernel", size, failed)];
    throw new HitctlError("UNSUPPORTED", `this kernel has no ${members[0]}, so a new cgroup cannot be followed`, {
      hint: "give --cgroup with the present one",
    });
  }
  /** Leaves in r0 the length of the node's name, with its NUL. */
  const readName = [
    [read(NODE, ["kernfs_node.name"]), mov(NAME, "r0")],
    [mov("r1", SCRATCH), mov("r2", STRING_WIDTH), mov("r3", NAME), call("probe_read_kernel_str")],
    jumpIf("r0", "s<", 0, failed),
  ];
  /** Moves to the parent, and leaves its id in r0. */
  const climb = (pastRoot: Label): Listing => [
    [read(NODE, ["kernfs_node.parent", "kernfs_node.__parent"]), mov(NODE, "r0"), jumpIf(NODE, "==", 0, pastRoot)],
    read(NODE, ["kernfs_node.id"]),
  ];
  /** A namesake inside the cgroup that is being followed must not take its place. */
  const climbToOuter = [climb(found), loadLaterId(later), jumpIf("r0", "==", "r1", done)];
  const climbSlice = (top: bigint): Listing => [
    [climb(done), loadConstant("r1", top), jumpIf("r0", "==", "r1", found)],
    [readName, jumpIf("r0", "<", WORD, done)],
    [mov("r3", NAME), add("r3", "r0"), add("r3", -WORD), readMemory("kernel", 8, failed)],
    [rsh("r0", 8), loadConstant("r1", SLICE_END), jumpIf("r0", "!=", "r1", done)],
  ];
  const body = [
    // Hierarchies of version 1 have cgroups of the same names.
    [read(CGROUP, ["cgroup.root"]), read("r0", ["cgroup_root.hierarchy_id"], 4), jumpIf("r0", "!=", 0, done)],
    [read(CGROUP, ["cgroup.kn"]), mov(NODE, "r0"), zero(SCRATCH, buffer.offset, buffer.width), readName],
    [matchGlob([...Buffer.from(name)], buffer, { yes: named, no: done, unknown: done }, environment), named],
    [Array<Listing>(MAX_DEPTH).fill(slicesUpTo === undefined ? climbToOuter : climbSlice(slicesUpTo)), jump(failed)],
    [found, read(CGROUP, ["cgroup.level"], 4), mov(NAME, "r0"), lsh(NAME, LEVEL_SHIFT)],
    [read(CGROUP, ["cgroup.kn"]), read("r0", ["kernfs_node.id"]), or("r0", NAME)],
    [loadMapValue("r1", later), store(8, "r1", 0, "r0")],
    // Siblings cannot share a name.
    firstParent !== undefined && [
      [read(CGROUP, ["cgroup.kn"]), mov(NODE, "r0"), climb(done)],
      [loadConstant("r1", firstParent), jumpIf("r0", "!=", "r1", done)],
    ],
    [loadMapValue("r1", later), store(8, "r1", FIRST_IS_GONE, 1), jump(done)],
  ];
  return [
    [mov(CONTEXT, "r1"), load(8, CGROUP, CONTEXT, 0), withScratchOnStack(scratch.size, body)],
    [failed, control.count("untracked")],
    [done, mov("r0", 0), exit()],
  ];
}
