import {
  add,
  and,
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  store,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import { AT_FDCWD } from "../../../abi/linux.ts";
import type { AskedExec, IntegerTerm, StringTerm } from "../../../query/expression/typed.ts";
import { fieldTerm } from "../../../query/own-fields.ts";
import { MAX_STRING_BYTES } from "../../../common/text.ts";
import { bindingOf, readsUserMemory, waitsForMemory } from "../probes/bindings.ts";
import type { EventGroup } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { COMM_WIDTH, STRING_WIDTH, Tag, widthOf, WORD } from "../maps/rows.ts";
import { loadWord, readMemory } from "./fields.ts";
import {
  CONTEXT,
  copy,
  copyComm,
  FRAME,
  narrow,
  pointTo,
  SCRATCH,
  Slot,
  TASK,
  zero,
  type Environment,
} from "./frame.ts";
import { keptValuesOf } from "./kept-values.ts";
import { savedCall } from "./saved-calls.ts";
import { fetchArguments } from "./syscall-frame.ts";
import { Area, RESULT_SIZE, stringArea } from "./values/builder.ts";
import { fetchArgument, LOWEST_ADDRESS, StringBuilder, type BuiltString } from "./values/string-builder.ts";

/** A string in the scratch area, padded with zeros to `width`. */
export interface StringBuffer {
  /** Set for a string that is on the stack instead. */
  base?: Register;
  offset: number;
  width: number;
  /** The offset of the string's tag; undefined for a string that is always whole and readable. */
  tag: number | undefined;
}

type TaggedBuffer = StringBuffer & { tag: number };

export interface StringReading {
  environment: Environment;
  exec: EventGroup["exec"];
  integer(term: IntegerTerm<Field>, unreadable: Label): Listing;
  /** Where to go, in place of giving up, when user memory cannot be read. */
  tryLater: Label | undefined;
}

/** One byte more than is kept, and a NUL, tell a string that just fits from one that was cut. */
const PROBED_BYTES = MAX_STRING_BYTES + 2;

function readComm({ scratch, phase, kernel }: Environment): [StringBuffer, Listing] {
  const offset = scratch.allocate(COMM_WIDTH);
  const code =
    phase === "retry"
      ? [load(8, "r2", FRAME, Slot.savedCall), copy([SCRATCH, offset], ["r2", savedCall.offsets.comm], COMM_WIDTH)]
      : copyComm(SCRATCH, offset, kernel);
  return [{ offset, width: COMM_WIDTH, tag: undefined }, code];
}

/** Puts the string's address in r3. */
function locate(term: StringTerm<Field>, reading: StringReading, unreadable: Label): Listing {
  const source = term.op === "field" ? term.field.source : "unavailable";
  if (typeof source === "object" && source.in === "inline-string") return pointTo("r3", CONTEXT, source.offset);
  if (typeof source === "object" && source.in === "dynamic-string") {
    return [
      load(4, "r1", CONTEXT, source.offset),
      and("r1", 0xffff),
      pointTo("r3", CONTEXT, source.relative ? source.offset + 4 : 0),
      add("r3", "r1"),
    ];
  }
  const address = term.op === "string-at" ? reading.integer(term.address, unreadable) : loadWord(source, 8, unreadable);
  return [address, jumpIf("r0", "<", LOWEST_ADDRESS, unreadable), mov("r3", "r0")];
}

/** A successful exec has freed the caller's memory. */
export const requireOwnMemory = (
  { exec, environment }: Pick<StringReading, "exec" | "environment">,
  gone: Label,
): Listing =>
  exec !== undefined &&
  environment.phase !== "enter" && [load(8, "r1", FRAME, Slot.returnValue), jumpIf("r1", "==", 0, gone)];

/** Moves r3 past the `/dev/fd/N/` that the kernel puts before a path that is relative to execveat's descriptor. */
function skipDescriptor({ phase = "exit", kernel }: Environment, unreadable: Label): Listing {
  const [digits, done] = [new Label(), new Label()];
  const start = [
    load(8, "r3", TASK, kernel.offsets["task_struct.mm"]),
    load(8, "r3", "r3", kernel.offsets["mm_struct.env_end"]),
  ];
  const prefix = Buffer.from("/dev/fd/");
  const pastNumber = (ended: Label): Listing => [
    [
      start,
      add("r3", prefix.length + 1),
      load(8, "r0", FRAME, Slot.arguments),
      narrow("r0", { bits: 32, signed: false }),
    ],
    Array.from({ length: 9 }, (_, i) => [jumpIf("r0", "<", 10 ** (i + 1), ended), add("r3", 1)]),
    ended,
  ];
  const whole = new Label();
  return [
    [
      fetchArguments([0], phase, kernel),
      load(8, "r0", FRAME, Slot.arguments),
      narrow("r0", { bits: 32, signed: true }),
    ],
    [jumpIf("r0", "==", AT_FDCWD, whole), start, readMemory("user", 8, unreadable)],
    [loadConstant("r1", prefix.readBigUInt64LE()), jumpIf("r0", "!=", "r1", whole)],
    [pastNumber(digits), store(8, FRAME, Slot.loopIndex, "r3"), readMemory("user", 1, unreadable)],
    [load(8, "r3", FRAME, Slot.loopIndex), jumpIf("r0", "==", 0, done), add("r3", 1), jump(done)],
    [whole, start, done],
  ];
}

/** A successful exec leaves a copy of its path just above the new environment. */
function locateAfterExec(term: StringTerm<Field>, reading: StringReading, unreadable: Label): Listing {
  const { exec, environment } = reading;
  if (!exec || environment.phase === "enter" || !readsUserMemory(term)) return false;
  if (term.op !== "field") return requireOwnMemory(reading, unreadable);
  const { offsets } = environment.kernel;
  const [replaced, done] = [new Label(), new Label()];
  return [
    [requireOwnMemory(reading, replaced), jump(done), replaced],
    exec === "execve"
      ? [load(8, "r3", TASK, offsets["task_struct.mm"]), load(8, "r3", "r3", offsets["mm_struct.env_end"])]
      : skipDescriptor(environment, unreadable),
    done,
  ];
}

const limitOf = (term: StringTerm<Field>): number => {
  const source = term.op === "field" ? term.field.source : undefined;
  const isInline = typeof source === "object" && source.in === "inline-string";
  return isInline ? Math.min(source.size + 1, PROBED_BYTES) : PROBED_BYTES;
};

/** Copies a string that ends in a NUL. */
function copyString(term: StringTerm<Field>, { offset, width, tag }: TaggedBuffer, reading: StringReading): Listing {
  const limit = limitOf(term);
  const [unreadable, done] = [new Label(), new Label()];
  return [
    zero(SCRATCH, offset, width),
    locate(term, reading, unreadable),
    locateAfterExec(term, reading, unreadable),
    pointTo("r1", SCRATCH, offset),
    mov("r2", limit),
    call(`probe_read_${readsUserMemory(term) ? "user" : "kernel"}_str`),
    jumpIf("r0", "s<", 0, (waitsForMemory(term) && reading.tryLater) || unreadable),
    store(1, SCRATCH, tag, Tag.STRING),
    limit > STRING_WIDTH && [
      jumpIf("r0", "<", limit, done),
      store(1, SCRATCH, offset + MAX_STRING_BYTES, 0),
      store(1, SCRATCH, tag, Tag.CUT_STRING),
    ],
    jump(done),
    unreadable,
    store(1, SCRATCH, tag, Tag.UNREADABLE),
    done,
  ];
}

function readCopy(term: StringTerm<Field>, reading: StringReading): [TaggedBuffer, Listing] {
  const { scratch } = reading.environment;
  const buffer = { offset: scratch.allocate(limitOf(term)), width: widthOf(term), tag: scratch.allocate(WORD) };
  return [buffer, copyString(term, buffer, reading)];
}

/** Makes room for a routine's result and, only while the code from `generate` runs, for the rest of its area. */
function inArea({ scratch }: Environment, generate: (buffer: TaggedBuffer) => Listing): [TaggedBuffer, Listing] {
  const offset = scratch.allocate(RESULT_SIZE);
  const buffer = { offset, width: STRING_WIDTH, tag: offset + Area.tag };
  return [buffer, scratch.scoped(() => (scratch.allocate(stringArea.size - RESULT_SIZE), generate(buffer)))];
}

const jumpIfTag = ({ tag }: TaggedBuffer, condition: "==" | "!=", target: Label): Listing => [
  load(1, "r0", SCRATCH, tag),
  jumpIf("r0", condition, Tag.UNREADABLE, target),
];

function buildString(term: BuiltString, buffer: TaggedBuffer, reading: StringReading, isKept = false): Listing {
  const { environment, integer, tryLater } = reading;
  const { waits } = bindingOf(term);
  const asked = term.op === "process" ? term.asked : undefined;
  const builder = new StringBuilder(environment, buffer.offset, integer, (gone) => requireOwnMemory(reading, gone));
  const done = new Label();
  return [
    [builder.build(term), isKept && asked !== undefined && builder.countAsked(asked.vector)],
    [waits === true && tryLater !== undefined && jumpIfTag(buffer, "==", tryLater), jump(done)],
    [builder.unreadable, store(1, SCRATCH, buffer.tag, Tag.UNREADABLE), done],
  ];
}

const isCopied = (term: BuiltString): boolean => term.op === "string-at" && !term.length;

function readNow(term: BuiltString, reading: StringReading, isKept = false): [TaggedBuffer, Listing] {
  if (isCopied(term)) return readCopy(term, reading);
  return inArea(reading.environment, (buffer) => buildString(term, buffer, reading, isKept));
}

/** At the exit of a deferred call, only what its entry could not read, and the call has not changed, is read again. */
function readDeferred(term: BuiltString, reading: StringReading): [TaggedBuffer, Listing] {
  const { environment } = reading;
  const done = new Label();
  return inArea(environment, (buffer) => [
    keptValuesOf(environment).restore(term, buffer.offset),
    waitsForMemory(term) && [
      jumpIfTag(buffer, "!=", done),
      isCopied(term) ? copyString(term, buffer, reading) : buildString(term, buffer, reading),
    ],
    done,
  ]);
}

/** The path that an exec asks for. An empty one stands for the file of execveat's descriptor. */
function readAskedProgram({ filename, directory }: AskedExec<Field>, reading: StringReading): [StringBuffer, Listing] {
  const { environment } = reading;
  const [buffer, named] = readCopy(fieldTerm(filename) as StringTerm<Field>, reading);
  const code = [fetchArgument(filename, environment), named];
  if (!directory) return [buffer, code];
  const operand = fieldTerm(directory) as IntegerTerm<Field>;
  const [file, opened] = environment.scratch.scoped(() =>
    readBuilt({ op: "lookup", what: "path", operand, mayBeCwd: true, type: { kind: "string" } }, reading),
  );
  const done = new Label();
  const ofDescriptor = [
    [jumpIfTag(buffer, "==", done), load(1, "r0", SCRATCH, buffer.offset), jumpIf("r0", "!=", 0, done)],
    [fetchArgument(directory, environment), opened, copy([SCRATCH, buffer.offset], [SCRATCH, file.offset], file.width)],
    [load(1, "r0", SCRATCH, file.tag), store(1, SCRATCH, buffer.tag, "r0"), done],
  ];
  return [buffer, [code, ofDescriptor]];
}

function readBuilt(term: BuiltString, reading: StringReading): [TaggedBuffer, Listing] {
  const { environment } = reading;
  if (environment.phase === "retry") return readDeferred(term, reading);
  if (environment.phase === "enter")
    keptValuesOf(environment).want(term, () => readNow(term, { ...reading, tryLater: undefined }, true));
  return readNow(term, reading);
}

/** Code that reads a string into the scratch area, and where it will be. */
export function readString(term: StringTerm<Field>, reading: StringReading): [StringBuffer, Listing] {
  if (term.op === "comm") return readComm(reading.environment);
  if (term.op === "process" && term.what === "exe" && term.asked) return readAskedProgram(term.asked, reading);
  if (term.op === "lookup" || term.op === "process" || term.op === "string-at") return readBuilt(term, reading);
  const source = term.op === "field" ? term.field.source : undefined;
  if (typeof source !== "object" || source.in !== "start") return readCopy(term, reading);
  return [{ offset: source.offset, width: widthOf(term), tag: source.tag }, false];
}
