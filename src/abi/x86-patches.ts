/** The x86 code that the ptrace back end writes into a command. Addresses are those of the command's own memory. */

/** An instruction that is to run in another place. Its addresses are the file's, before the bias of a load. */
export interface Moved {
  address: number;
  /** In hexadecimal. */
  bytes: string;
  /** `end` is any other instruction that the next one does not follow, such as a return. */
  flow: "next" | "end" | "jump" | "branch" | "call" | "indirect-call";
  /** Of a direct jump or call, or of an operand that is relative to the instruction. */
  target?: number;
  /** Where in the instruction such an operand's distance is. */
  operand?: number;
  /** Of a branch: the low half of its opcode. */
  condition?: number;
}

export const JUMP_BYTES = 5;
export const SHORT_JUMP_BYTES = 2;
export const INT3 = 0xcc;
export const SYSCALL = Buffer.from("0f05", "hex");

export const endOf = ({ address, bytes }: Moved): number => address + bytes.length / 2;

/** A stub may not be placed here, since something that it refers to is more than 2 GiB away. */
export class OutOfReach extends Error {}

/** A thread at some address of a stub is as if at `origin`, but for `pushed` more bytes on its stack. */
export interface Point {
  origin: number;
  pushed: number;
}

export class Stub {
  readonly points = new Map<number, Point>();
  private readonly code: number[] = [];

  constructor(
    readonly start: number,
    private readonly bits: 32 | 64 = 64,
  ) {}

  get end(): number {
    return this.start + this.code.length;
  }

  get bytes(): Buffer {
    return Buffer.from(this.code);
  }

  hex(text: string): this {
    for (let at = 0; at < text.length; at += 2) this.code.push(parseInt(text.slice(at, at + 2), 16));
    return this;
  }

  number(value: number, size: 1 | 4 | 8): this {
    for (let i = 0; i < size; i++) this.code.push(Math.floor(value / 256 ** i) & 0xff);
    return this;
  }

  /** A distance counts from the end of its instruction, of which `rest` bytes are still to come. */
  distance(target: number, rest = 0): this {
    const distance = target - (this.end + 4 + rest);
    if (this.bits === 64 && distance !== (distance | 0)) throw new OutOfReach();
    return this.number(distance, 4);
  }

  /** Says what the next instruction stands for. */
  as(origin: number, pushed = 0): this {
    this.points.set(this.end, { origin, pushed });
    return this;
  }

  jump(target: number): this {
    return this.hex("e9").distance(target);
  }

  /** It changes the flags. */
  increment(counter: number): this {
    return this.hex("f048ff05").distance(counter);
  }

  move(instructions: readonly Moved[], bias: number): this {
    for (const moved of instructions) {
      const { address, flow, target = 0, condition = 0 } = moved;
      this.as(address + bias);
      if (flow === "jump") this.jump(target + bias);
      else if (flow === "branch") this.hex(`0f8${condition.toString(16)}`).distance(target + bias);
      else if (flow === "call" || flow === "indirect-call") this.call(moved, bias);
      else this.copy(moved, bias);
    }
    return this;
  }

  private copy({ bytes, operand, target = 0 }: Moved, bias: number): this {
    if (operand === undefined) return this.hex(bytes);
    const rest = bytes.slice(2 * operand + 8);
    this.hex(bytes.slice(0, 2 * operand));
    return this.distance(target + bias, rest.length / 2).hex(rest);
  }

  /** Pushes the address to which the call would have returned, and jumps. So no stub is ever on a stack. */
  private call(moved: Moved, bias: number): void {
    const [back, isDirect] = [endOf(moved) + bias, moved.flow === "call"];
    if (this.bits === 32) this.hex("68").number(back, 4);
    else this.hex("ff35").number(isDirect ? JUMP_BYTES : moved.bytes.length / 2, 4);
    this.as(moved.address + bias, this.bits / 8);
    if (isDirect) this.jump((moved.target ?? 0) + bias);
    else this.copy({ ...moved, bytes: asJump(moved.bytes) }, bias);
    if (this.bits === 64) this.number(back, 8);
  }
}

/** An indirect call and jump share the opcode 0xff, and differ in two bits of the byte after it. */
function asJump(call: string): string {
  const bytes = Buffer.from(call, "hex");
  const at = bytes.indexOf(0xff) + 1;
  bytes.writeUInt8(bytes.readUInt8(at) ^ 0x30, at);
  return bytes.toString("hex");
}

export interface Edit {
  address: number;
  code: Buffer;
}

/** What leads from an address to a stub, in the order of writing: a jump, or a jump at `hop` and a short one to that. */
export function jumpEdits(from: number, stub: number, hop: number | undefined): Edit[] {
  const long = { address: hop ?? from, code: new Stub(hop ?? from).jump(stub).bytes };
  return hop === undefined ? [long] : [long, { address: from, code: Buffer.of(0xeb, hop - from - SHORT_JUMP_BYTES) }];
}
