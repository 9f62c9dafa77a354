import {
  add,
  and,
  call,
  jump,
  jumpIf,
  Label,
  load,
  mov,
  store,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import type { IntegerTerm, StringTerm } from "../../../query/expression/typed.ts";
import { MAX_STRING_BYTES } from "../../../common/text.ts";
import { readsUserString, type EventGroup } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { COMM_WIDTH, STRING_WIDTH, Tag, widthOf, WORD } from "../maps/rows.ts";
import { loadWord } from "./fields.ts";
import { CONTEXT, copy, copyComm, FRAME, pointTo, SCRATCH, Slot, TASK, zero, type Environment } from "./frame.ts";
import { savedCall } from "./syscall-frame.ts";

/** A string in the scratch area, padded with zeros to `width`. */
export interface StringBuffer {
  /** Set for a string that is on the stack instead. */
  base?: Register;
  offset: number;
  width: number;
  /** The offset of the string's tag; undefined for a string that is always whole and readable. */
  tag: number | undefined;
}

export interface StringReading {
  environment: Environment;
  exec: EventGroup["exec"];
  integer(term: IntegerTerm<Field>, unreadable: Label): Listing;
  /** Where to go, in place of giving up, when user memory cannot be read. */
  tryLater: Label | undefined;
}

/** One byte more than is kept, and a NUL, tell a string that just fits from one that was cut. */
const PROBED_BYTES = MAX_STRING_BYTES + 2;

/** Nothing is mapped in the first page, so a descriptor or a count that is taken for an address need not wait. */
const LOWEST_ADDRESS = 4096;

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

/** A successful exec has freed the caller's memory, but left a copy of its path just above the new environment. */
function locateAfterExec(term: StringTerm<Field>, reading: StringReading, unreadable: Label): Listing {
  const { exec, environment } = reading;
  if (!exec || environment.phase === "enter" || !readsUserString(term)) return false;
  const { offsets } = environment.kernel;
  const failed = new Label();
  return [
    load(8, "r1", FRAME, Slot.returnValue),
    jumpIf("r1", "!=", 0, failed),
    exec === "execve" && term.op === "field"
      ? [load(8, "r3", TASK, offsets["task_struct.mm"]), load(8, "r3", "r3", offsets["mm_struct.env_end"])]
      : jump(unreadable),
    failed,
  ];
}

/** Code that reads a string into the scratch area, and where it will be. */
export function readString(term: StringTerm<Field>, reading: StringReading): [StringBuffer, Listing] {
  if (term.op === "comm") return readComm(reading.environment);
  const { scratch } = reading.environment;
  const width = widthOf(term);
  const source = term.op === "field" ? term.field.source : undefined;
  if (typeof source === "object" && source.in === "start")
    return [{ offset: source.offset, width, tag: source.tag }, false];
  const isInline = typeof source === "object" && source.in === "inline-string";
  const limit = isInline ? Math.min(source.size + 1, PROBED_BYTES) : PROBED_BYTES;
  const offset = scratch.allocate(limit);
  const tag = scratch.allocate(WORD);
  const memory = readsUserString(term) ? "user" : "kernel";
  const [unreadable, done] = [new Label(), new Label()];
  const code = [
    zero(SCRATCH, offset, width),
    locate(term, reading, unreadable),
    locateAfterExec(term, reading, unreadable),
    pointTo("r1", SCRATCH, offset),
    mov("r2", limit),
    call(`probe_read_${memory}_str`),
    jumpIf("r0", "s<", 0, (memory === "user" && reading.tryLater) || unreadable),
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
  return [{ offset, width, tag }, code];
}
