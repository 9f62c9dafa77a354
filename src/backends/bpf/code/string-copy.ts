/** Code that copies a string which lies in memory as it is, ending in a NUL. */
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
} from "../../../abi/bpf-instructions.ts";
import { AT_FDCWD } from "../../../abi/linux.ts";
import { MAX_STRING_BYTES } from "../../../common/text.ts";
import type { StringTerm } from "../../../query/expression/typed.ts";
import { STRING_WIDTH, Tag, widthOf, WORD } from "../maps/rows.ts";
import { readsUserMemory, waitsForMemory } from "../probes/bindings.ts";
import type { Field } from "../probes/hook.ts";
import { loadWord, readMemory } from "./fields.ts";
import { CONTEXT, FRAME, narrow, pointTo, SCRATCH, Slot, TASK, zero, type Environment } from "./frame.ts";
import type { StringReading, TaggedBuffer } from "./string-buffer.ts";
import { fetchArguments } from "./syscall-frame.ts";
import { LOWEST_ADDRESS } from "./values/string-builder.ts";

/** One byte more than is kept, and a NUL, tell a string that just fits from one that was cut. */
const PROBED_BYTES = MAX_STRING_BYTES + 2;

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

export function copyString(
  term: StringTerm<Field>,
  { offset, width, tag }: TaggedBuffer,
  reading: StringReading,
): Listing {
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

export function readCopy(term: StringTerm<Field>, reading: StringReading): [TaggedBuffer, Listing] {
  const { scratch } = reading.environment;
  const buffer = { offset: scratch.allocate(limitOf(term)), width: widthOf(term), tag: scratch.allocate(WORD) };
  return [buffer, copyString(term, buffer, reading)];
}
