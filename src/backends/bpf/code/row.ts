import { add, jump, jumpIf, Label, load, mov, rsh, store, sub, type Listing } from "../../../abi/bpf-instructions.ts";
import type { IntegerType } from "../../../query/event.ts";
import { holds, rangeOf } from "../../../query/expression/arithmetic.ts";
import { isInteger, type IntegerTerm, type StringTerm } from "../../../query/expression/typed.ts";
import type { StackKind } from "../../../query/stack.ts";
import { bindingOf, type StackPlace } from "../probes/bindings.ts";
import { EVENT_LABEL } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { Tag, taggedNamings, WORD, type Labels, type RowLayout, type StackDecoder } from "../maps/rows.ts";
import type { ExpressionCode } from "./expression.ts";
import { copy, LABEL, SCRATCH, zero, type Environment } from "./frame.ts";
import { findStep, findSymbol, stepsOf } from "./steps.ts";

/** Takes the stacks of one counter or stream. Only a rule with a stack loads this. */
export interface RowStacks extends StackDecoder {
  /** Code that leaves the hit's id in r0. */
  take(what: StackKind, place: StackPlace, environment: Environment): Listing;
  /** Code for a key that is new, whose ids are in these slots of the scratch area. It may change them. */
  admit(slots: readonly number[]): Listing;
  /** Gives the programs the tables that they have asked for. */
  loadWanted(): void;
}

export interface RowFormat {
  layout: RowLayout;
  labels: Labels;
  /** Whether the event's label came from a key template. */
  templated: boolean;
  stacks?: RowStacks;
}

/** Where one column's tag and value lie in the scratch area. */
interface ColumnSlots {
  tag: number;
  value: number;
}

const displayTags = { address: Tag.ADDRESS, errno: Tag.ERRNO, time: Tag.TIME };

/** From a value in r0 to its tag. */
const tagOfNumber = ({ signed }: IntegerType): Listing =>
  signed ? [rsh("r0", 63), add("r0", Tag.UNSIGNED)] : mov("r0", Tag.UNSIGNED);

/** `tag` takes the value in r0, and leaves its tag there. */
function writeInteger(term: IntegerTerm<Field>, slots: ColumnSlots, code: ExpressionCode, tag: Listing): Listing {
  const [unreadable, done] = [new Label(), new Label()];
  return [
    code.integer(term, unreadable),
    [store(8, SCRATCH, slots.value, "r0"), tag],
    [store(1, SCRATCH, slots.tag, "r0"), jump(done)],
    [unreadable, store(1, SCRATCH, slots.tag, Tag.UNREADABLE)],
    done,
  ];
}

function writeNumber(term: IntegerTerm<Field>, slots: ColumnSlots, code: ExpressionCode): Listing {
  const { display } = term.type;
  return writeInteger(term, slots, code, display ? mov("r0", displayTags[display]) : tagOfNumber(term.type));
}

/** All the numbers that have one name must be stored alike, or they would be rows of their own under one key. */
function writeName(
  { operand, naming }: StringTerm<Field> & { op: "name" },
  slots: ColumnSlots,
  code: ExpressionCode,
  { labels }: RowFormat,
): Listing {
  const [unnamed, done] = [new Label(), new Label()];
  const [tag] = [...taggedNamings].find(([, known]) => known === naming) ?? [];
  const found = (tag: number): Listing => [store(8, SCRATCH, slots.value, "r0"), mov("r0", tag), jump(done), unnamed];
  let tagging: Listing;
  if (tag === Tag.SYMBOL) {
    tagging = [findSymbol(), jumpIf("r0", "==", 0, unnamed), found(tag), mov("r0", Tag.ADDRESS)];
  } else if (tag !== undefined) {
    tagging = [operand.type.signed && jumpIf("r0", "s<", 0, unnamed), found(tag), tagOfNumber(operand.type)];
  } else {
    const possible = naming.named().filter(({ first }) => holds(rangeOf(operand), first));
    const steps = stepsOf(possible, ({ name }) => BigInt(labels.numberOf(name) + 1));
    tagging = [
      [findStep(steps, code.environment), jumpIf("r0", "==", 0, unnamed), sub("r0", 1), found(Tag.LABEL)],
      [load(8, "r0", SCRATCH, slots.value), tagOfNumber(operand.type)],
    ];
  }
  return writeInteger(operand, slots, code, [tagging, done]);
}

function writeString(term: StringTerm<Field>, slots: ColumnSlots, code: ExpressionCode, format: RowFormat): Listing {
  if (term.op === "name") return writeName(term, slots, code, format);
  if (term.op === "stack") {
    return [
      (format.stacks as RowStacks).take(term.what, bindingOf(term).stack as StackPlace, code.environment),
      store(8, SCRATCH, slots.value, "r0"),
      store(1, SCRATCH, slots.tag, term.what === "caller" ? Tag.CALLER : Tag.STACK),
    ];
  }
  if (term.op === "text") {
    const isEvent = term.value === EVENT_LABEL;
    return [
      mov("r0", isEvent ? LABEL : format.labels.numberOf(term.value)),
      store(8, SCRATCH, slots.value, "r0"),
      store(1, SCRATCH, slots.tag, isEvent && format.templated ? Tag.TEMPLATE : Tag.LABEL),
    ];
  }
  const { offset, width, tag } = code.string(term);
  const done = new Label();
  return [
    tag === undefined ? mov("r0", Tag.STRING) : load(1, "r0", SCRATCH, tag),
    store(1, SCRATCH, slots.tag, "r0"),
    tag !== undefined && jumpIf("r0", "==", Tag.UNREADABLE, done),
    copy([SCRATCH, slots.value], [SCRATCH, offset], width),
    done,
  ];
}

/** Code for a key at `row` that is not in its map yet. One with stacks gives them up once their room is taken. */
export function admitRow({ group }: ExpressionCode, row: number, { layout, stacks }: RowFormat): Listing {
  const slots = layout.columns.filter((_, i) => group.values[i]?.op === "stack").map(({ offset }) => row + offset);
  return slots.length > 0 && (stacks?.admit(slots) ?? false);
}

/** Code that builds the group's values into a row in the scratch area, and where that row will be. */
export function buildRow(code: ExpressionCode, format: RowFormat): [offset: number, code: Listing] {
  const { layout } = format;
  const row = code.environment.scratch.allocate(layout.size);
  const columns = code.group.values.map((term, column) => {
    const slots = { tag: row + column, value: row + (layout.columns[column]?.offset ?? WORD) };
    return isInteger(term) ? writeNumber(term, slots, code) : writeString(term, slots, code, format);
  });
  return [row, [zero(SCRATCH, row, layout.size), columns]];
}
