/** ELF's records and constants. Members drop their `e_`, `sh_`, `p_`, `st_` prefixes, and both classes decode alike. */
import { bytes, i32, i64, struct, u16, u32, u64, u8, type CType } from "./layout.ts";

export const ELF_MAGIC = "\x7fELF";
export const ELFDATA2LSB = 1;
export const SHN_UNDEF = 0;
export const SHN_XINDEX = 0xffff;
export const PF_X = 1;
export const PF_W = 2;
export const SHF_EXECINSTR = 4;
export const SHF_COMPRESSED = 0x800;
export const ELFCOMPRESS_ZLIB = 1;
export const ELFCOMPRESS_ZSTD = 2;
export const NT_GNU_BUILD_ID = 3;
export const NT_STAPSDT = 3;
export const VERSYM_HIDDEN = 0x8000;

export const FileType = { REL: 1, EXEC: 2, DYN: 3 } as const;
export const Machine = { I386: 3, X86_64: 62, AARCH64: 183 } as const;
export const SegmentType = { LOAD: 1, NOTE: 4, GNU_EH_FRAME: 0x6474e550 } as const;
export const SymbolType = { FUNC: 2, GNU_IFUNC: 10 } as const;
export const SymbolBinding = { LOCAL: 0 } as const;
export const DynamicTag = { NEEDED: 1, RPATH: 15, TEXTREL: 22, RUNPATH: 29 } as const;

/** By machine, the type of the relocation that adds the load address to its addend. i386 keeps addends in place. */
export const RELATIVE_RELOCATIONS: Partial<Record<number, number>> = { [Machine.X86_64]: 8, [Machine.AARCH64]: 1027 };

export const SectionType = {
  SYMTAB: 2,
  RELA: 4,
  DYNAMIC: 6,
  NOTE: 7,
  NOBITS: 8,
  REL: 9,
  DYNSYM: 11,
  GNU_VERDEF: 0x6ffffffd,
  GNU_VERSYM: 0x6fffffff,
} as const;

export const elfIdent = struct({ magic: bytes(4), class: u8, data: u8, version: u8, padding: bytes(9) });
export const elfNote = struct({ namesz: u32, descsz: u32, type: u32 });
export const elfVerdef = struct({ version: u16, flags: u16, ndx: u16, cnt: u16, hash: u32, aux: u32, next: u32 });

function converted<From, To>(type: CType<From, never>, convert: (value: From) => To): CType<To, never> {
  return { ...type, read: (buffer, offset) => convert(type.read(buffer, offset)) };
}

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the type follows from the layouts
function layoutsFor(bits: 32 | 64) {
  const address: CType<bigint, never> = bits === 64 ? u64 : converted(u32, BigInt);
  const addend: CType<bigint, never> = bits === 64 ? i64 : converted(i32, BigInt);
  // A size beyond 2^53 loses digits, but is past the end of any file either way.
  const size: CType<number, never> = bits === 64 ? converted(u64, Number) : u32;
  const placement = { offset: size, vaddr: address, paddr: address, filesz: size, memsz: size };
  return {
    address,
    header: struct({
      ident: elfIdent,
      type: u16,
      machine: u16,
      version: u32,
      entry: address,
      phoff: size,
      shoff: size,
      flags: u32,
      ehsize: u16,
      phentsize: u16,
      phnum: u16,
      shentsize: u16,
      shnum: u16,
      shstrndx: u16,
    }),
    section: struct({
      name: u32,
      type: u32,
      flags: size,
      addr: address,
      offset: size,
      size,
      link: u32,
      info: u32,
      addralign: size,
      entsize: size,
    }),
    segment:
      bits === 64
        ? struct({ type: u32, flags: u32, ...placement, align: size })
        : struct({ type: u32, ...placement, flags: u32, align: size }),
    symbol:
      bits === 64
        ? struct({ name: u32, info: u8, other: u8, shndx: u16, value: address, size })
        : struct({ name: u32, value: address, size, info: u8, other: u8, shndx: u16 }),
    rel: struct({ offset: address, info: address }),
    rela: struct({ offset: address, info: address, addend }),
    compression: struct({ type: u32, size, addralign: size }),
    dynamic: struct({ tag: size, value: size }),
  };
}

export type ElfLayouts = ReturnType<typeof layoutsFor>;

const layouts: Partial<Record<32 | 64, ElfLayouts>> = {};

export const elfLayouts = (bits: 32 | 64): ElfLayouts => (layouts[bits] ??= layoutsFor(bits));
