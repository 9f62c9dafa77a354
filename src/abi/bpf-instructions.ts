/** eBPF instructions as values. */

export type Register = `r${0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9 | 10}`;
/** A register, or an immediate that is sign-extended from 32 bits. */
export type Operand = Register | number;
export type Width = 1 | 2 | 4 | 8;

export interface Instruction {
  opcode: number;
  dst: number;
  src: number;
  offset: number;
  imm: number;
  /** The upper half of a 64-bit load, which takes two slots. */
  high?: number;
  target?: Label;
  routine?: Routine;
  /** Code that stands in place of this instruction. */
  verbatim?: Assembled;
}

export interface Assembled {
  code: Buffer;
  /** In order, each with the slot at which it begins. */
  routines: { slot: number; global: GlobalRoutine | undefined }[];
}

/** A function inside a program. However often it is called, it is generated once, so its name must tell its code. */
interface Routine {
  name: string;
  generate(): Listing;
  global?: GlobalRoutine;
}

/** The verifier follows a global routine once, and any other at each call. It takes memory, or null, and then numbers. */
export interface GlobalRoutine {
  memoryBytes: number;
  numbers: number;
}

/** A place to jump to. A label marks that place by standing in the listing. */
export class Label {
  readonly isLabel = true;
}

/** Nested lists are flattened, and `false` stands for nothing. */
export type Listing = Instruction | Label | false | readonly Listing[];

export const INSTRUCTION_SIZE = 8;

const FROM_REGISTER = 0x08;
export const JUMP_ALWAYS = 0x05;
export const CALL = 0x85;
export const EXIT = 0x95;
const WIDE_LOAD = 0x18;
const widthBits: Record<Width, number> = { 1: 0x10, 2: 0x08, 4: 0x00, 8: 0x18 };
const numberOf = (register: Register): number => Number(register.slice(1));

function instruction(opcode: number, dst: Register, operand: Operand, offset = 0): Instruction {
  return typeof operand === "number"
    ? { opcode, dst: numberOf(dst), src: 0, offset, imm: operand }
    : { opcode, dst: numberOf(dst), src: numberOf(operand), offset, imm: 0 };
}

const withOperand =
  (opcode: number) =>
  (dst: Register, operand: Operand): Instruction =>
    instruction(opcode | (typeof operand === "number" ? 0 : FROM_REGISTER), dst, operand);

export const add = withOperand(0x07);
export const sub = withOperand(0x17);
export const mul = withOperand(0x27);
export const div = withOperand(0x37);
export const mod = withOperand(0x97);
export const xor = withOperand(0xa7);
export const or = withOperand(0x47);
export const and = withOperand(0x57);
export const lsh = withOperand(0x67);
export const rsh = withOperand(0x77);
export const mov = withOperand(0xb7);
export const arsh = withOperand(0xc7);
export const neg = (dst: Register): Instruction => instruction(0x87, dst, 0);

/** With an `s`, the comparison is signed; `&` jumps if any bit is in both. */
const conditions = {
  "==": 0x15,
  ">": 0x25,
  ">=": 0x35,
  "&": 0x45,
  "!=": 0x55,
  "s>": 0x65,
  "s>=": 0x75,
  "<": 0xa5,
  "<=": 0xb5,
  "s<": 0xc5,
  "s<=": 0xd5,
};

type Condition = keyof typeof conditions;

export function jumpIf(left: Register, condition: Condition, right: Operand, target: Label): Instruction {
  return { ...withOperand(conditions[condition])(left, right), target };
}

export const jump = (target: Label): Instruction => ({ ...instruction(JUMP_ALWAYS, "r0", 0), target });
/** Jumps once a loop has run for too long. In return the verifier does not follow the loop round by round. */
export const mayJump = (target: Label): Instruction => ({ ...instruction(0xe5, "r0", 0), target });
export const exit = (): Instruction => instruction(EXIT, "r0", 0);

export const load = (width: Width, dst: Register, base: Register, offset: number): Instruction =>
  instruction(0x61 | widthBits[width], dst, base, offset);

export const store = (width: Width, base: Register, offset: number, value: Operand): Instruction =>
  instruction((typeof value === "number" ? 0x62 : 0x63) | widthBits[width], base, value, offset);

export const atomicAdd = (base: Register, offset: number, value: Register): Instruction =>
  instruction(0xdb, base, value, offset);

const atomic =
  (operation: number) =>
  (base: Register, offset: number, value: Register): Instruction => ({
    ...atomicAdd(base, offset, value),
    imm: operation,
  });

/** These two leave the former word in `value`. */
export const fetchAndAdd = atomic(0x01);
export const exchange = atomic(0xe1);
/** Stores `value` if the word equals r0, and leaves the former word in r0. */
export const compareAndExchange = atomic(0xf1);

const wideLoad = (dst: Register, kind: number, imm: number, high: number): Instruction => ({
  ...instruction(WIDE_LOAD, dst, imm),
  src: kind,
  high,
});

export function loadConstant(dst: Register, value: bigint): Instruction {
  const bits = BigInt.asIntN(64, value);
  if (BigInt.asIntN(32, bits) === bits) return mov(dst, Number(bits));
  return wideLoad(dst, 0, Number(BigInt.asIntN(32, bits)), Number(bits >> 32n));
}

export const loadMap = (dst: Register, map: { fd: number }): Instruction => wideLoad(dst, 1, map.fd, 0);

/** The address of an array map's only value, with no lookup. */
export const loadMapValue = (dst: Register, map: { fd: number }): Instruction => wideLoad(dst, 2, map.fd, 0);

const helpers = {
  map_lookup_elem: 1,
  map_update_elem: 2,
  map_delete_elem: 3,
  ktime_get_ns: 5,
  get_smp_processor_id: 8,
  tail_call: 12,
  get_current_pid_tgid: 14,
  get_current_uid_gid: 15,
  get_current_comm: 16,
  get_current_task: 35,
  current_task_under_cgroup: 37,
  get_stack: 67,
  get_current_cgroup_id: 80,
  probe_read_user: 112,
  probe_read_kernel: 113,
  probe_read_user_str: 114,
  probe_read_kernel_str: 115,
  send_signal_thread: 117,
  get_current_ancestor_cgroup_id: 123,
  ktime_get_boot_ns: 125,
  ringbuf_output: 130,
  ringbuf_reserve: 131,
  ringbuf_submit: 132,
  task_storage_get: 156,
  task_storage_delete: 157,
  get_current_task_btf: 158,
  snprintf: 165,
  get_func_ip: 173,
  get_attach_cookie: 174,
  task_pt_regs: 175,
  ktime_get_tai_ns: 208,
};

export const helperNames = (): string[] => Object.keys(helpers);

/** Arguments are in r1 to r5, which are lost; the result is in r0. */
export const call = (helper: keyof typeof helpers): Instruction => instruction(CALL, "r0", helpers[helper]);

/** A routine is called like a helper. It has a stack frame, and r6 to r9, of its own. */
export const callRoutine = (name: string, generate: () => Listing, global?: GlobalRoutine): Instruction => ({
  ...instruction(CALL, "r0", 0),
  src: 1,
  routine: { name, generate, global },
});

/** Code that was assembled earlier, with its routines. */
export const verbatim = (assembled: Assembled): Instruction => ({ ...instruction(0, "r0", 0), verbatim: assembled });

export const callKernelFunction = (btfId: number): Instruction => ({ ...instruction(CALL, "r0", btfId), src: 2 });

/** A copy of assembled code in which each map's descriptor is what `replace` gives for it. */
export function withMaps(code: Buffer, replace: (descriptor: number) => number): Buffer {
  const copy = Buffer.from(code);
  for (let at = 0; at < copy.length; at += INSTRUCTION_SIZE) {
    const loadsMap = copy[at] === WIDE_LOAD && copy.readUInt8(at + 1) >> 4 !== 0;
    if (loadsMap) copy.writeInt32LE(replace(copy.readInt32LE(at + 4)), at + 4);
  }
  return copy;
}

const LOAD_CLASS = 1;
const STORE_CLASSES = [2, 3];

/** Makes the loads and stores that go through `from` go through `to`, which lies `distance` bytes above it. */
export function rebase(listing: Listing, from: Register, to: Register, distance: number): Listing {
  if (listing === false || listing instanceof Label) return listing;
  if (!("opcode" in listing)) return listing.map((part) => rebase(part, from, to, distance));
  const kind = listing.opcode & 7;
  const base = kind === LOAD_CLASS ? "src" : STORE_CLASSES.includes(kind) ? "dst" : undefined;
  if (base === undefined || listing[base] !== numberOf(from)) return listing;
  return { ...listing, [base]: numberOf(to), offset: listing.offset - distance };
}
