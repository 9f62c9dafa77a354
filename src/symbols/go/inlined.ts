/** The calls that Go's compiler inlined. Each function has a tree of them, which lies outside the table of functions. */
import { FUNCDATA_INL_TREE, FuncMember, PCDATA_INL_TREE_INDEX, type InliningLayout } from "../../abi/go.ts";
import { alignUp, u32 } from "../../abi/layout.ts";
import { Cursor } from "../dwarf/cursor.ts";
import type { ElfFile } from "../elf.ts";
import { ifReadable } from "../input-file.ts";
import type { GoFunctions } from "./pclntab.ts";

export interface InlinedCall {
  name: string;
  /** An offset in the function whose file and line are those of the call. */
  site: number;
}

const NOT_INLINED = -1;

/** The bytes among which the trees lie, from `gofunc` on. Before Go 1.18 they are anywhere in the constant data. */
function readTrees(elf: ElfFile, gofunc: number | undefined): { address: number; cursor: Cursor } | undefined {
  const section =
    gofunc === undefined
      ? elf.section(".rodata")
      : elf.sections.find(({ addr, size }) => addr > 0n && gofunc >= addr && gofunc < Number(addr) + size);
  if (!section) return undefined;
  const address = gofunc ?? Number(section.addr);
  const skipped = address - Number(section.addr);
  const data = elf.read(section.offset + skipped, section.size - skipped);
  return { address, cursor: new Cursor(elf, "tree of inlined Go calls", data) };
}

/** It stays usable after the file is closed. */
export class InlinedCalls {
  private readonly trees: ReturnType<typeof readTrees>;

  constructor(
    private readonly elf: ElfFile,
    private readonly functions: GoFunctions,
    private readonly layout: InliningLayout,
  ) {
    this.trees = ifReadable(() => readTrees(elf, layout.gofunc && functions.moduleWord(layout.gofunc)));
  }

  /** The calls that lead to an offset in a function, innermost first. Throws if there are some that cannot be read. */
  at(index: number, offset: number): InlinedCall[] {
    const { size, nameOff, parentPc } = this.layout.call;
    const calls: InlinedCall[] = [];
    for (let node = this.nodeAt(index, offset); node !== NOT_INLINED;) {
      const tree = this.treeOf(index);
      const member = (at: number): number => tree.from(tree.at + node * size + at).unsigned(u32.size);
      const site = member(parentPc);
      calls.push({ name: this.functions.nameFrom(member(nameOff)), site });
      // A call comes after the one that holds it, so no walk goes in a circle.
      const parent = this.nodeAt(index, site);
      if (parent >= node) throw tree.damaged("is out of order");
      node = parent;
    }
    return calls;
  }

  private nodeAt(index: number, offset: number): number {
    const { functions } = this;
    const [record, member] = [functions.recordOf(index), this.layout.pcdata + PCDATA_INL_TREE_INDEX];
    const hasList = functions.element(record, FuncMember.npcdata) > PCDATA_INL_TREE_INDEX;
    if (!hasList || functions.element(record, member) === 0) return NOT_INLINED;
    const node = functions.valueAt(index, member, offset);
    if (node === undefined || node < NOT_INLINED) throw functions.table.damaged("contradicts itself");
    return node;
  }

  private treeOf(index: number): Cursor {
    const { functions, layout, trees } = this;
    const { table } = functions;
    const record = functions.recordOf(index);
    const pcdata = record + layout.pcdata * u32.size;
    const funcdata = pcdata + functions.element(record, FuncMember.npcdata) * u32.size;
    if (!trees || table.from(pcdata - 1).byte() <= FUNCDATA_INL_TREE) throw table.damaged("lacks its inlined calls");
    if (layout.gofunc !== undefined) return trees.cursor.from(functions.element(funcdata, FUNCDATA_INL_TREE));
    const word = this.elf.bits / 8;
    const pointer = table.from(alignUp(funcdata, word) + FUNCDATA_INL_TREE * word).unsigned(word);
    return trees.cursor.from(pointer - trees.address);
  }
}
