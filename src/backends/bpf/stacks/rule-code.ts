/** Code that finds the rule for a place in a file. */
import {
  add,
  call,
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
  xor,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { u32 } from "../../../abi/layout.ts";
import { copy, FRAME, pointTo, Slot } from "../code/frame.ts";
import { WORD } from "../maps/rows.ts";
import { answer, AREA, Area, get, inArea, SCATTER } from "./area.ts";
import {
  MAX_LEVELS,
  node,
  NODE_OFFSETS,
  NODE_ROWS,
  nodeKey,
  packedRule,
  RECENT_RULE_BITS,
  recentRule,
  type StackMaps,
} from "./maps.ts";

/** A binary search that takes no branches: leaves in r1 the last row of the node in r0 that is not past the offset in r7. */
const searchNode = (): Listing => [
  mov("r1", 0),
  Array.from({ length: Math.log2(NODE_OFFSETS) }, (_, round) => {
    const shift = Math.log2((NODE_OFFSETS * u32.size) / 2) - round;
    return [
      [mov("r2", "r0"), add("r2", "r1"), load(4, "r2", "r2", 2 ** shift), mov("r3", "r7"), sub("r3", "r2")],
      [rsh("r3", 63), xor("r3", 1), lsh("r3", shift), add("r1", "r3")],
    ];
  }),
  rsh("r1", Math.log2(u32.size)),
];

/** Takes the offset and the levels of the tree. Answers 0 if there is no rule. */
const searchTree = ({ nodes }: StackMaps): Listing =>
  inArea("search rules", 2, () => {
    const none = new Label();
    const inKey = (member: keyof typeof nodeKey.offsets): number => Slot.transfer + nodeKey.offsets[member];
    const levels = Array.from({ length: MAX_LEVELS }, (_, i) => {
      const [level, below] = [MAX_LEVELS - 1 - i, new Label()];
      return [
        [jumpIf("r6", "<=", level, level > 0 ? below : none), store(4, FRAME, inKey("index"), "r8")],
        [store(2, FRAME, inKey("level"), level), loadMap("r1", nodes), pointTo("r2", FRAME, Slot.transfer)],
        [call("map_lookup_elem"), jumpIf("r0", "==", 0, none), searchNode(), mul("r8", NODE_ROWS), add("r8", "r1")],
        below,
      ];
    });
    return [
      [mov("r7", "r2"), mov("r6", "r3"), mov("r8", 0), get("r0", "file"), store(2, FRAME, inKey("file"), "r0"), levels],
      [jumpIf("r1", ">=", NODE_ROWS, none), mul("r1", packedRule.size), add("r0", "r1")],
      [copy([AREA, Area.rule], ["r0", node.offsets.rules], packedRule.size), answer(1), none, answer(0)],
    ];
  });

/**
 * Fills in the area's `rule`, if there is one, for the frame whose word is in r2. Its `file` has a tree of r3 levels.
 * CPUs write recent rules with no lock, so an entry's check is made of both the frame and the rule.
 */
export const findRule = (maps: StackMaps): Listing =>
  inArea("find rule", 2, () => {
    const [search, done] = [new Label(), new Label()];
    const { check, rule } = recentRule.offsets;
    const mixRule = [
      load(8, "r1", AREA, Area.rule),
      xor("r6", "r1"),
      load(8, "r1", AREA, Area.rule + WORD),
      xor("r6", "r1"),
    ];
    return [
      [loadConstant("r8", SCATTER), mul("r8", "r2"), mov("r1", "r8"), rsh("r1", 64 - RECENT_RULE_BITS)],
      [mul("r1", recentRule.size), loadMapValue("r7", maps.recent), add("r7", "r1")],
      [copy([AREA, Area.rule], ["r7", rule], packedRule.size), load(8, "r6", "r7", check), mixRule],
      [jumpIf("r6", "!=", "r8", search), answer(0), search, store(8, AREA, Area.rule + WORD, 0)],
      [lsh("r2", 32), rsh("r2", 32), searchTree(maps), jumpIf("r0", "==", 0, done), mov("r6", "r8"), mixRule],
      [store(8, "r7", check, "r6"), copy(["r7", rule], [AREA, Area.rule], packedRule.size), done, answer(0)],
    ];
  });
