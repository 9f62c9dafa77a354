/** Lays a file's unwinding rules out as the tree that programs search. */
import { u32 } from "../../../abi/layout.ts";
import type { Rule } from "../../../symbols/unwind/rule.ts";
import type { UnwindTable } from "../../../symbols/unwind/table.ts";
import { node, NODE_OFFSETS, NODE_ROWS, nodeKey, packedRule } from "./maps.ts";

export const NO_OFFSET = 0xffffffff;

const emptyNode = (): Buffer => Buffer.alloc(node.size).fill(0xff, 0, NODE_OFFSETS * u32.size);

/** A large program has a million rows, for which `packedRule.write` would take seconds. */
function writeRule(view: DataView, at: number, rule: Rule): void {
  const { offsets } = packedRule;
  view.setInt32(at + offsets.cfaOffset, rule.cfaOffset, true);
  view.setInt16(at + offsets.addend, rule.addend, true);
  view.setInt16(at + offsets.returnAt, rule.returnAt, true);
  view.setInt16(at + offsets.fpAt, rule.fpAt, true);
  view.setInt16(at + offsets.baseAt, rule.baseAt, true);
  view.setUint8(at + offsets.kind, rule.kind);
  view.setUint8(at + offsets.flags, rule.flags);
  view.setUint8(at + offsets.cfaRegister, rule.cfaRegister);
}

/** The leaves, end to end. They are the same for every counter, so they can be cached. */
export function leavesOf(table: UnwindTable): Buffer {
  const leaves: Buffer[] = [];
  let view: DataView = new DataView(new ArrayBuffer(0));
  let row = NODE_ROWS;
  table.forEachRow((offset, rule) => {
    if (offset >= NO_OFFSET) return;
    if (row === NODE_ROWS) [view, row] = [new DataView((leaves[leaves.length] = emptyNode()).buffer), 0];
    view.setUint32(row * u32.size, offset, true);
    writeRule(view, node.offsets.rules + row++ * packedRule.size, rule);
  });
  return Buffer.concat(leaves);
}

const countOf = (nodes: Buffer): number => Math.floor(nodes.length / node.size);

function parentsOf(children: Buffer): Buffer {
  const parents = Array.from({ length: Math.ceil(countOf(children) / NODE_ROWS) }, emptyNode);
  for (let child = 0; child < countOf(children); child++) {
    const first = children.readUInt32LE(child * node.size);
    parents[Math.floor(child / NODE_ROWS)]?.writeUInt32LE(first, (child % NODE_ROWS) * u32.size);
  }
  return Buffer.concat(parents);
}

/** The keys and nodes of each level of one file's tree, from the leaves up. */
export function treeOf(leaves: Buffer, file: number): { keys: Buffer; nodes: Buffer; count: number }[] {
  const levels = [leaves];
  for (let top = leaves; countOf(top) > 1;) levels.push((top = parentsOf(top)));
  return levels.map((nodes, level) => {
    const count = countOf(nodes);
    const keys = Buffer.alloc(count * nodeKey.size);
    for (let index = 0; index < count; index++) nodeKey.write(keys, index * nodeKey.size, { index, level, file });
    return { keys, nodes, count };
  });
}
