/** The table in which Go's runtime looks up its functions, `pclntab`. Names follow the runtime's. */
import { struct, u16, u32, u8 } from "./layout.ts";

export const pcHeaderStart = struct({ magic: u32, padding: u16, minLC: u8, ptrSize: u8 });

export type PcHeaderWord =
  "nfunc" | "nfiles" | "textStart" | "funcnameOffset" | "cuOffset" | "filetabOffset" | "pctabOffset" | "pclnOffset";

const offsets = ["funcnameOffset", "cuOffset", "filetabOffset", "pctabOffset", "pclnOffset"] as const;

/** The words that follow the header's start, by the magic numbers of Go 1.2, 1.16, 1.18 and 1.20. */
export const pcHeaderWords: ReadonlyMap<number, readonly PcHeaderWord[]> = new Map<number, PcHeaderWord[]>([
  [0xfffffffb, ["nfunc"]],
  [0xfffffffa, ["nfunc", "nfiles", ...offsets]],
  [0xfffffff0, ["nfunc", "nfiles", "textStart", ...offsets]],
  [0xfffffff1, ["nfunc", "nfiles", "textStart", ...offsets]],
]);

/** The places of the 32-bit members that follow a function's entry address. Go 1.16 added `cuOffset`. */
export const FuncMember = { nameOff: 0, pcsp: 3, pcfile: 4, pcln: 5, npcdata: 6, cuOffset: 7 } as const;

/** The places of words in `runtime.moduledata`, from Go 1.16 on. */
export const ModuleWord = { pcHeader: 0, funcnametab: 1, text: 22 } as const;

/** Which of a function's lists of values says what call was inlined, and which of its data is the tree of those calls. */
export const PCDATA_INL_TREE_INDEX = 2;
export const FUNCDATA_INL_TREE = 3;

export interface InliningLayout {
  /** The place of the member that starts a function's `pcdata`. The byte before it is `nfuncdata`. */
  pcdata: number;
  /** The word in `runtime.moduledata` from which `funcdata` count. Without it they are pointers. */
  gofunc?: number;
  /** The size of `runtime.inlinedCall`, and the offsets in it, in bytes. */
  call: { size: number; nameOff: number; parentPc: number };
}

const callBefore120 = { size: 20, nameOff: 12, parentPc: 16 };

/** By magic number. Go 1.2's is left out, because the releases that share it differ in all this. */
export const inliningLayouts: ReadonlyMap<number, InliningLayout> = new Map([
  [0xfffffffa, { pcdata: 9, call: callBefore120 }],
  [0xfffffff0, { pcdata: 9, gofunc: 38, call: callBefore120 }],
  [0xfffffff1, { pcdata: 10, gofunc: 40, call: { size: 16, nameOff: 4, parentPc: 8 } }],
]);
