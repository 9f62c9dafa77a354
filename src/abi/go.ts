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
export const FuncMember = { nameOff: 0, pcsp: 3, pcfile: 4, cuOffset: 7 } as const;

/** The places of words in `runtime.moduledata`, from Go 1.16 on. */
export const ModuleWord = { pcHeader: 0, funcnametab: 1, text: 22 } as const;
