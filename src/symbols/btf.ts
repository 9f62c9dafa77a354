import { BTF_INT_SIGNED, BTF_MAGIC, btfHeader, BtfKind } from "../abi/btf.ts";

export interface BtfMember {
  name: string;
  type: number;
  bitOffset: number;
  /** 0 for a member that is no bit field. */
  bitWidth: number;
}

/** Words that follow a type's three: a fixed number, and a number for each member. */
const trailingWords: Partial<Record<number, [fixed: number, each: number]>> = {
  [BtfKind.INT]: [1, 0],
  [BtfKind.ARRAY]: [3, 0],
  [BtfKind.STRUCT]: [0, 3],
  [BtfKind.UNION]: [0, 3],
  [BtfKind.ENUM]: [0, 2],
  [BtfKind.FUNC_PROTO]: [0, 2],
  [BtfKind.VAR]: [1, 0],
  [BtfKind.DATASEC]: [0, 3],
  [BtfKind.DECL_TAG]: [1, 0],
  [BtfKind.ENUM64]: [0, 3],
};

const qualifiers: readonly number[] = [
  BtfKind.TYPEDEF,
  BtfKind.VOLATILE,
  BtfKind.CONST,
  BtfKind.RESTRICT,
  BtfKind.TYPE_TAG,
];

/** The kernel's description of its own types. */
export class Btf {
  private readonly words: Uint32Array;
  private readonly strings: Buffer;
  /** The word at which each type starts, by id. Id 0 is void. */
  private readonly starts: number[] = [-1];
  private functionIds: Map<string, number> | undefined;

  constructor(file: Buffer) {
    const header = btfHeader.decode(file);
    if (header.magic !== BTF_MAGIC) throw new RangeError("not a BTF file");
    const typesAt = file.byteOffset + header.hdr_len + header.type_off;
    const words = new Uint32Array(file.buffer, typesAt, header.type_len / 4);
    for (let at = 0; at < words.length;) {
      this.starts.push(at);
      const info = words[at + 1] ?? 0;
      const trailing = trailingWords[(info >>> 24) & 0x7f];
      at += 3 + (trailing ? trailing[0] + trailing[1] * (info & 0xffffff) : 0);
    }
    this.words = words;
    this.strings = file.subarray(header.hdr_len + header.str_off).subarray(0, header.str_len);
  }

  private word(id: number, index: number): number {
    return id === 0 ? 0 : (this.words[(this.starts[id] ?? 0) + index] ?? 0);
  }

  kind(id: number): number {
    return (this.word(id, 1) >>> 24) & 0x7f;
  }

  private memberCount(id: number): number {
    return this.word(id, 1) & 0xffffff;
  }

  private text(offset: number): string {
    return this.strings.toString("latin1", offset, this.strings.indexOf(0, offset));
  }

  name(id: number): string {
    return this.text(this.word(id, 0));
  }

  /** In bytes, of an integer, an enum, a struct or a union. */
  size(id: number): number {
    return this.word(id, 2);
  }

  /** What a pointer points to. */
  target(id: number): number {
    return this.word(id, 2);
  }

  array(id: number): { element: number; length: number } {
    return { element: this.word(id, 3), length: this.word(id, 5) };
  }

  /** The bit that marks a signed enum, a struct with bit fields, and the declaration of a union. */
  hasFlag(id: number): boolean {
    return this.word(id, 1) >>> 31 === 1;
  }

  /** The names that the type goes by, outermost first. */
  typedefs(id: number): string[] {
    if (!qualifiers.includes(this.kind(id))) return [];
    return [...(this.kind(id) === BtfKind.TYPEDEF ? [this.name(id)] : []), ...this.typedefs(this.word(id, 2))];
  }

  /** Each with the bits of its value. */
  enumerators(id: number): [bigint, string][] {
    const words = this.kind(id) === BtfKind.ENUM64 ? 3 : 2;
    return Array.from({ length: this.memberCount(id) }, (_, i) => {
      const [nameAt = 0, low = 0, high = 0] = [3, 4, 5].map((word) => this.word(id, word + words * i));
      return [BigInt(low) | (words === 3 ? BigInt(high) << 32n : 0n), this.text(nameAt)];
    });
  }

  unqualified(id: number): number {
    while (qualifiers.includes(this.kind(id))) id = this.word(id, 2);
    return id;
  }

  /** The id of the first type of that kind and name, past the id `after`. */
  find(kind: number, name: string, after = 0): number | undefined {
    // Each name is stored once, so types can be told by their name's offset.
    const nameAt = this.strings.indexOf(`\0${name}\0`) + 1;
    if (nameAt === 0) return undefined;
    const { words, starts } = this;
    for (let id = after + 1; id < starts.length; id++) {
      if (words[starts[id] ?? 0] === nameAt && this.kind(id) === kind) return id;
    }
    return undefined;
  }

  /** Those of a struct or union, with the members of anonymous ones in their place. */
  *members(structId: number, base = 0): Generator<BtfMember> {
    const hasBitFields = this.hasFlag(structId);
    for (let i = 0; i < this.memberCount(structId); i++) {
      const [nameAt = 0, type = 0, position = 0] = [3, 4, 5].map((word) => this.word(structId, word + 3 * i));
      const bitOffset = base + (hasBitFields ? position & 0xffffff : position);
      if (nameAt !== 0)
        yield { name: this.text(nameAt), type, bitOffset, bitWidth: hasBitFields ? position >>> 24 : 0 };
      else if (this.isComposite(this.unqualified(type))) yield* this.members(this.unqualified(type), bitOffset);
    }
  }

  isComposite(id: number): boolean {
    return this.kind(id) === BtfKind.STRUCT || this.kind(id) === BtfKind.UNION;
  }

  /** In bytes. */
  memberOffset(structId: number, name: string): number | undefined {
    for (const member of this.members(structId)) if (member.name === name) return member.bitOffset / 8;
    return undefined;
  }

  isSignedInteger(id: number): boolean {
    return (this.word(id, 3) & BTF_INT_SIGNED) !== 0;
  }

  functionId(name: string): number | undefined {
    if (!this.functionIds) {
      this.functionIds = new Map();
      for (let id = 1; id < this.starts.length; id++) {
        if (this.kind(id) === BtfKind.FUNC) this.functionIds.set(this.name(id), id);
      }
    }
    return this.functionIds.get(name);
  }

  prototype(functionId: number): { parameters: { name: string; type: number }[]; returns: number } {
    const id = this.word(functionId, 2);
    const parameters = Array.from({ length: this.memberCount(id) }, (_, i) => ({
      name: this.text(this.word(id, 3 + 2 * i)),
      type: this.word(id, 4 + 2 * i),
    }));
    return { parameters, returns: this.word(id, 2) };
  }
}
