/** Chooses how each kind of string is read, and what a deferred call takes from its entry. */
import { jump, jumpIf, Label, load, store, type Listing } from "../../../abi/bpf-instructions.ts";
import type { AskedExec, IntegerTerm, StringTerm } from "../../../query/expression/typed.ts";
import { fieldTerm } from "../../../query/own-fields.ts";
import { COMM_WIDTH, Tag, widthOf } from "../maps/rows.ts";
import { bindingOf, waitsForMemory } from "../probes/bindings.ts";
import type { Field } from "../probes/hook.ts";
import { copy, copyComm, FRAME, SCRATCH, Slot, type Environment } from "./frame.ts";
import { keptValuesOf } from "./kept-values.ts";
import { readNetworkAddress } from "./network-addresses.ts";
import { savedCall } from "./saved-calls.ts";
import { inArea, type StringBuffer, type StringReading, type TaggedBuffer } from "./string-buffer.ts";
import { copyString, readCopy, requireOwnMemory } from "./string-copy.ts";
import { fetchArgument, StringBuilder, type BuiltString } from "./values/string-builder.ts";

function readComm({ scratch, phase, kernel }: Environment): [StringBuffer, Listing] {
  const offset = scratch.allocate(COMM_WIDTH);
  const code =
    phase === "retry"
      ? [load(8, "r2", FRAME, Slot.savedCall), copy([SCRATCH, offset], ["r2", savedCall.offsets.comm], COMM_WIDTH)]
      : copyComm(SCRATCH, offset, kernel);
  return [{ offset, width: COMM_WIDTH, tag: undefined }, code];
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
  const address = readNetworkAddress(term, reading);
  if (address) return address;
  if (term.op === "process" && term.what === "exe" && term.asked) return readAskedProgram(term.asked, reading);
  if (term.op === "lookup" || term.op === "process" || term.op === "string-at") return readBuilt(term, reading);
  const source = term.op === "field" ? term.field.source : undefined;
  if (typeof source !== "object" || source.in !== "start") return readCopy(term, reading);
  return [{ offset: source.offset, width: widthOf(term), tag: source.tag }, false];
}
