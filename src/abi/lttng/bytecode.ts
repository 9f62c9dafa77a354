/** The stack bytecode that both LTTng tracers run for filters and captures. */
import { encodeValue, i64, packed, u16, u32, u64 } from "../layout.ts";

export const Opcode = {
  RETURN: 1,
  BIT_RSHIFT: 7,
  BIT_LSHIFT: 8,
  BIT_AND: 9,
  BIT_OR: 10,
  BIT_XOR: 11,
  EQ: 12,
  NE: 13,
  GT: 14,
  LT: 15,
  GE: 16,
  UNARY_NOT: 50,
  AND: 57,
  OR: 58,
  LOAD_FIELD_REF: 59,
  LOAD_STRING: 64,
  LOAD_S64: 65,
  LOAD_STAR_GLOB_STRING: 76,
  GET_CONTEXT_ROOT: 79,
  GET_PAYLOAD_ROOT: 81,
  GET_SYMBOL: 82,
  GET_INDEX_U16: 84,
  LOAD_FIELD: 86,
} as const;

/** The kernel tracer's validator admits 10, and its interpreter then hits a BUG_ON at the ninth. */
export const MAX_STACK_DEPTH = 8;
/** Jumps and relocations are 16 bits wide. */
export const MAX_BYTECODE_BYTES = 0xffff;

/** A tracer has 64 KiB to describe a filter's loads in. One that needs more is accepted, and passes no hit. */
const MAX_LOADS = 1000;

export interface Reference {
  /** "field" is the payload in the short form, whose type is checked at link time; the kernel tracer misreads it. */
  root: "payload" | "context" | "field";
  name: string;
  /** The index of an element, where the field is an array. */
  index?: number;
}

/** There is no LE: each leaks a slot of the stack while the kernel tracer links a filter, which then silently passes no hit. */
export type ComparisonOpcode = "EQ" | "NE" | "GT" | "LT" | "GE";
export type BinaryOpcode = ComparisonOpcode | `BIT_${"RSHIFT" | "LSHIFT" | "AND" | "OR" | "XOR"}`;

/** A program, as a tree. Integers are 64 bits wide and compare as signed. */
export type Code =
  | { op: "integer"; value: bigint }
  /** A backslash escapes a star or a backslash. */
  | { op: "string" | "glob"; bytes: Uint8Array }
  | { op: "load"; reference: Reference }
  | { op: "not"; operand: Code }
  /** Both operands of AND and OR must be conditions: the validator wants one register type where the paths meet. */
  | { op: BinaryOpcode | "AND" | "OR"; left: Code; right: Code };

/** `data` is the code, then from `relocOffset` on the relocation table. */
export interface Bytecode {
  data: Buffer;
  relocOffset: number;
}

export function stackDepth(code: Code): number {
  if (code.op === "not") return stackDepth(code.operand);
  if (!("left" in code)) return 1;
  const leftStays = code.op === "AND" || code.op === "OR" ? 0 : 1;
  return Math.max(stackDepth(code.left), leftStays + stackDepth(code.right));
}

class Assembler {
  private readonly code: number[] = [];
  private readonly table: number[] = [];
  private loads = 0;

  select({ root, name, index }: Reference): void {
    if (++this.loads > MAX_LOADS) throw new RangeError(`a filter may load ${MAX_LOADS} values`);
    if (root !== "field") this.code.push(root === "payload" ? Opcode.GET_PAYLOAD_ROOT : Opcode.GET_CONTEXT_ROOT);
    this.table.push(...encodeValue(u16, this.code.length));
    if (root === "field") this.code.push(Opcode.LOAD_FIELD_REF, 0, 0);
    else this.code.push(Opcode.GET_SYMBOL, ...encodeValue(u16, this.table.length));
    this.table.push(...terminated(Buffer.from(name)));
    if (index !== undefined) this.code.push(Opcode.GET_INDEX_U16, ...encodeValue(u16, index));
  }

  emit(code: Code): void {
    switch (code.op) {
      case "integer":
        this.code.push(Opcode.LOAD_S64, ...encodeValue(i64, BigInt.asIntN(64, code.value)));
        break;
      case "string":
      case "glob":
        this.code.push(code.op === "glob" ? Opcode.LOAD_STAR_GLOB_STRING : Opcode.LOAD_STRING);
        this.code.push(...terminated(code.bytes));
        break;
      case "load":
        this.select(code.reference);
        if (code.reference.root !== "field") this.code.push(Opcode.LOAD_FIELD);
        break;
      case "not":
        this.emit(code.operand);
        this.code.push(Opcode.UNARY_NOT);
        break;
      case "AND":
      case "OR": {
        this.emit(code.left);
        const target = this.code.push(Opcode[code.op], 0, 0) - u16.size;
        this.emit(code.right);
        this.code.splice(target, u16.size, ...encodeValue(u16, this.code.length));
        break;
      }
      default:
        this.emit(code.left);
        this.emit(code.right);
        this.code.push(Opcode[code.op]);
    }
  }

  finish(): Bytecode {
    const relocOffset = this.code.push(Opcode.RETURN);
    const data = Buffer.from([...this.code, ...this.table]);
    if (data.length > MAX_BYTECODE_BYTES) throw new RangeError(`${data.length} bytes of bytecode are too many`);
    return { data, relocOffset };
  }
}

function terminated(bytes: Uint8Array): number[] {
  if (bytes.includes(0)) throw new RangeError("a string in bytecode cannot hold NUL");
  return [...bytes, 0];
}

/** Throws a RangeError for a program that is too deep or too long for the tracers. */
export function assembleFilter(code: Code): Bytecode {
  if (stackDepth(code) > MAX_STACK_DEPTH) throw new RangeError(`a filter may stack ${MAX_STACK_DEPTH} values`);
  const assembler = new Assembler();
  assembler.emit(code);
  return assembler.finish();
}

export function assembleCapture(reference: Reference): Bytecode {
  const assembler = new Assembler();
  assembler.select(reference);
  return assembler.finish();
}

export const bytecodeHeader = packed({ len: u32, reloc_offset: u32, seqnum: u64 });

/** The argument of the kernel tracer's FILTER and CAPTURE. Captures are sent in the order of their `seqnum`. */
export const withHeader = ({ data, relocOffset }: Bytecode, seqnum = 0): Buffer =>
  Buffer.concat([bytecodeHeader.encode({ len: data.length, reloc_offset: relocOffset, seqnum }), data]);
