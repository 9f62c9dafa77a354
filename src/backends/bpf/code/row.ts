import { add, jump, jumpIf, Label, load, mov, rsh, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { isInteger, type IntegerTerm, type StringTerm } from "../../../query/expression/typed.ts";
import { EVENT_LABEL } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { Tag, WORD, type Labels, type RowLayout } from "../maps/rows.ts";
import type { ExpressionCode } from "./expression.ts";
import { copy, LABEL, SCRATCH, zero } from "./frame.ts";

export interface RowFormat {
  layout: RowLayout;
  labels: Labels;
  /** Whether the event's label came from a key template. */
  templated: boolean;
}

/** Where one column's tag and value lie in the scratch area. */
interface ColumnSlots {
  tag: number;
  value: number;
}

const displayTags = { address: Tag.ADDRESS, errno: Tag.ERRNO, time: Tag.TIME };

function writeInteger(term: IntegerTerm<Field>, slots: ColumnSlots, code: ExpressionCode): Listing {
  const { display, signed } = term.type;
  const [unreadable, done] = [new Label(), new Label()];
  const fixedTag = display === undefined ? Tag.UNSIGNED : displayTags[display];
  return [
    code.integer(term, unreadable),
    store(8, SCRATCH, slots.value, "r0"),
    signed ? [rsh("r0", 63), add("r0", Tag.UNSIGNED)] : mov("r0", fixedTag),
    [store(1, SCRATCH, slots.tag, "r0"), jump(done)],
    [unreadable, store(1, SCRATCH, slots.tag, Tag.UNREADABLE)],
    done,
  ];
}

function writeString(term: StringTerm<Field>, slots: ColumnSlots, code: ExpressionCode, format: RowFormat): Listing {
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

/** Code that builds the group's values into a row in the scratch area, and where that row will be. */
export function buildRow(code: ExpressionCode, format: RowFormat): [offset: number, code: Listing] {
  const { layout } = format;
  const row = code.environment.scratch.allocate(layout.size);
  const columns = code.group.values.map((term, column) => {
    const slots = { tag: row + column, value: row + (layout.columns[column]?.offset ?? WORD) };
    return isInteger(term) ? writeInteger(term, slots, code) : writeString(term, slots, code, format);
  });
  return [row, [zero(SCRATCH, row, layout.size), columns]];
}
