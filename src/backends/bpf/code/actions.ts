/** What a program does with a hit that has passed its filter. */
import { call, jump, jumpIf, Label, load, loadMap, mov, store, type Listing } from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { WORD } from "../maps/rows.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { mayBeHuge, type ExpressionCode } from "./expression.ts";
import { pointTo, SCRATCH } from "./frame.ts";
import { buildRow, type RowFormat } from "./row.ts";

export interface Hit {
  code: ExpressionCode;
  unreadable: Label;
  done: Label;
  /** Under --coalesce-hits: scratch slots for the cell that this rule, and each rule before it, sent the hit to. */
  coalescing?: { own: number; earlier: number[] };
}

export interface Action {
  /** Runs once for a hit, before any `consume`. */
  prepare?(done: Label): Listing;
  /** Falls through, or goes to one of the hit's labels. */
  consume(hit: Hit): Listing;
}

/** Code that leaves the address of this CPU's cell in r0. */
export interface CellFinder {
  /** `add` makes the code that takes the amount in r1 into that cell. It falls through, or goes to the hit's `done`. */
  cell: { add(unsigned: boolean, hit: Hit): Listing };
  prepare?(done: Label): Listing;
  find(hit: Hit, noRoom: Label): Listing;
}

/** Coalescing compares cells by address. This is the address of a hit that found no room, so it is dropped once. */
const NO_CELL = 1;

function onceForEachCell({ coalescing, done }: Hit): Listing {
  if (!coalescing) return false;
  return [
    store(8, SCRATCH, coalescing.own, "r0"),
    load(8, "r1", SCRATCH, coalescing.own),
    coalescing.earlier.map((slot) => [load(8, "r2", SCRATCH, slot), jumpIf("r1", "==", "r2", done)]),
  ];
}

export function countAction(finder: CellFinder, control: ControlMap): Action {
  function consume(hit: Hit): Listing {
    const term = hit.code.group.stats ?? hit.code.group.sum;
    const amount = term ? hit.code.environment.scratch.allocate(WORD) : 0;
    const noRoom = new Label();
    return [
      term !== undefined && [hit.code.integer(term, hit.unreadable), store(8, SCRATCH, amount, "r0")],
      finder.find(hit, noRoom),
      onceForEachCell(hit),
      term ? load(8, "r1", SCRATCH, amount) : mov("r1", 1),
      finder.cell.add(term !== undefined && mayBeHuge(term), hit),
      jump(hit.done),
      [noRoom, mov("r0", NO_CELL), onceForEachCell(hit), control.count("dropped")],
    ];
  }
  return { prepare: finder.prepare, consume };
}

/** `countLoss` makes the code for a hit that found the ring full. */
export function notifyAction(
  ring: BpfMap,
  format: RowFormat,
  control: ControlMap,
  countLoss: (done: Label) => Listing,
): Action {
  function consume({ code, done }: Hit): Listing {
    const [row, build] = buildRow(code, format);
    return [
      build,
      [loadMap("r1", ring), pointTo("r2", SCRATCH, row), mov("r3", format.layout.size), mov("r4", 0)],
      [call("ringbuf_output"), jumpIf("r0", "==", 0, done)],
      [control.count("lost"), countLoss(done)],
    ];
  }
  return { consume };
}
