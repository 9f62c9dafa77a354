/** Keys made of `event` and of logarithms have few values, so they can be numbered, and a hit needs no hashing. */
import { add, jump, jumpIf, Label, load, mov, mul, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { cellCount, cellIndex } from "../../../counting/cells.ts";
import type { Key } from "../../../counting/counter.ts";
import type { QueryColumn } from "../../../query/columns.ts";
import { isInteger } from "../../../query/expression/typed.ts";
import type { Value } from "../../../query/value.ts";
import type { Hit } from "../code/actions.ts";
import { LABEL, SCRATCH } from "../code/frame.ts";
import { isEventKey } from "../probes/hook-plan.ts";
import { WORD, type Labels } from "./rows.ts";

/** A logarithm is from -1 to 63, and is numbered from 0. This number comes after those, for one that is unreadable. */
const NULL_LOGARITHM = 65;

export class SmallKeys {
  readonly count: number;
  private readonly dimensions: { size: number }[];

  private constructor(
    private readonly columns: readonly QueryColumn[],
    private readonly labels: Labels,
    labelRoom: number,
    private readonly mayGainLabels: boolean,
  ) {
    this.dimensions = columns.map((column) => ({ size: isEventKey(column) ? labelRoom : NULL_LOGARITHM + 1 }));
    this.count = cellCount(this.dimensions);
  }

  /** Undefined unless every key that the columns can make fits. Up to `spare` labels that come later fit too. */
  static of(columns: readonly QueryColumn[], labels: Labels, spare: number, maxKeys: number): SmallKeys | undefined {
    if (!columns.every((column) => isEventKey(column) || column.logarithmic)) return undefined;
    const known = labels.texts.length;
    const keys = new SmallKeys(columns, labels, Math.max(known, Math.min(known + spare, maxKeys)), spare > 0);
    return keys.count <= maxKeys ? keys : undefined;
  }

  /** Code that leaves the number of the hit's key in r0. */
  number({ code }: Hit, noRoom: Label): Listing {
    const isLone = this.dimensions.length === 1;
    const number = isLone ? 0 : code.environment.scratch.allocate(WORD);
    return this.dimensions.map(({ size }, i) => {
      const term = code.group.values[i];
      const [unreadable, known] = [new Label(), new Label()];
      return [
        term && isInteger(term)
          ? [code.integer(term, unreadable), add("r0", 1), jump(known), unreadable, mov("r0", NULL_LOGARITHM), known]
          : [mov("r0", LABEL), this.mayGainLabels && jumpIf("r0", ">=", size, noRoom)],
        i > 0 && [load(8, "r1", SCRATCH, number), mul("r1", size), add("r0", "r1")],
        !isLone && store(8, SCRATCH, number, "r0"),
      ];
    });
  }

  readonly keyOf = (number: number): Key => {
    const index = cellIndex(this.dimensions, number);
    const valueOf = (column: QueryColumn, at = 0): Value => {
      if (isEventKey(column)) return this.labels.texts[at] ?? "";
      return at === NULL_LOGARITHM ? null : BigInt(at - 1);
    };
    return Object.fromEntries(this.columns.map((column, i) => [column.name, valueOf(column, index[i])]));
  };
}
