/** The programs that follow the cgroups of a unit or container. A new one is found before any process can be in it. */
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
import { followedCgroups, LEVEL_SHIFT, loadLaterId } from "./scope.ts";

const [CGROUP, NODE, NAME] = ["r6", "r7", "r8"] as const;
const { word, firstId, laterId } = followedCgroups.offsets;
const MAX_DEPTH = 16;
const SLICE_END = Buffer.from(".slice\0\0").readBigUInt64LE();

export interface CgroupSearch {
  /** The last part of the cgroup's path. */
  name: string;
  /** For a unit: the id of the cgroup that it must lie below, with only slices between. */
  slicesUpTo: bigint | undefined;
  /** Gets the word and the id of each such cgroup. */
  later: BpfMap;
  control: ControlMap;
}

/** Leaves in r0 the first of these members that the kernel has. */
type ReadMember = (base: Register, members: OptionalMember[], size?: 4 | 8) => Listing;

function memberReader({ kernel }: Environment, failed: Label): ReadMember {
  return (base, members, size = 8) => {
    const offset = members.map((member) => kernel.offsets[member]).find((one) => one !== undefined);
    if (offset !== undefined) return [mov("r3", base), add("r3", offset), readMemory("kernel", size, failed)];
    throw new HitctlError("UNSUPPORTED", `this kernel has no ${members[0]}, so a new cgroup cannot be followed`, {
      hint: "give --cgroup with the present one",
    });
  };
}

/** Hierarchies of version 1 have cgroups of the same names and ids. */
const onlyVersion2 = (read: ReadMember, other: Label): Listing => [
  [read(CGROUP, ["cgroup.root"]), read("r0", ["cgroup_root.hierarchy_id"], 4)],
  jumpIf("r0", "!=", 0, other),
];

/** For cgroup_mkdir. */
export function followCgroup({ name, slicesUpTo, later, control }: CgroupSearch, environment: Environment): Listing {
  const { scratch } = environment;
  const [named, found, replace, failed, done] = [new Label(), new Label(), new Label(), new Label(), new Label()];
  const buffer = { offset: scratch.allocate(STRING_WIDTH), width: STRING_WIDTH, tag: undefined };

  const read = memberReader(environment, failed);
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
    onlyVersion2(read, done),
    [read(CGROUP, ["cgroup.kn"]), mov(NODE, "r0"), zero(SCRATCH, buffer.offset, buffer.width), readName],
    [matchGlob([...Buffer.from(name)], buffer, { yes: named, no: done, unknown: done }, environment), named],
    [Array<Listing>(MAX_DEPTH).fill(slicesUpTo === undefined ? climbToOuter : climbSlice(slicesUpTo)), jump(failed)],
    // Only one later cgroup is followed, so one that still exists drops out of the scope here.
    [found, loadMapValue("r1", later), load(8, "r0", "r1", laterId), jumpIf("r0", "==", 0, replace)],
    control.count("untracked"),
    [replace, read(CGROUP, ["cgroup.level"], 4), mov(NAME, "r0"), lsh(NAME, LEVEL_SHIFT)],
    [read(CGROUP, ["cgroup.kn"]), read("r0", ["kernfs_node.id"]), loadMapValue("r1", later)],
    [store(8, "r1", laterId, "r0"), or("r0", NAME), store(8, "r1", word, "r0"), jump(done)],
  ];
  return [
    [mov(CONTEXT, "r1"), load(8, CGROUP, CONTEXT, 0), withScratchOnStack(scratch.size, body)],
    [failed, control.count("untracked")],
    [done, mov("r0", 0), exit()],
  ];
}

/** For cgroup_rmdir: notes that the first or the later cgroup has gone. */
export function forgetCgroup(later: BpfMap, environment: Environment): Listing {
  const done = new Label();
  const read = memberReader(environment, done);
  const clears = [firstId, laterId].map((id) => {
    const other = new Label();
    return [load(8, "r2", "r1", id), jumpIf("r2", "!=", "r0", other), store(8, "r1", id, 0), other];
  });
  return [
    [load(8, CGROUP, "r1", 0), onlyVersion2(read, done)],
    [read(CGROUP, ["cgroup.kn"]), read("r0", ["kernfs_node.id"]), loadMapValue("r1", later), clears],
    [done, mov("r0", 0), exit()],
  ];
}
