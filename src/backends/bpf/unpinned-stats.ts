/** The statistics of one `run` or `stat`, whose ledger is in this process. */
import type { Cleanup } from "../../common/cleanup.ts";
import type { KeyedShape, Reading, ReadRequest, RowSink } from "../../counting/counter.ts";
import { Ledger } from "../../counting/ledger.ts";
import type { Selector } from "../../counting/selection.ts";
import type { BpfMap } from "../../sys/kernel/bpf.ts";
import type { CellFinder } from "./code/actions.ts";
import type { RowFormat } from "./code/row.ts";
import { StatsCode } from "./code/statistics.ts";
import type { ControlMap } from "./maps/control-map.ts";
import { activate, createSelector } from "./maps/hash-cells.ts";
import type { SmallKeys } from "./maps/small-keys.ts";
import { DenseStats, HashedStats, type StatsTables } from "./maps/stats-cells.ts";

interface UnpinnedStats {
  finder: CellFinder;
  read(rows: RowSink, request: ReadRequest, selector: Selector): Pick<Reading, "recent">;
}

export function createStats(
  { shape, control, isExclusive }: { shape: KeyedShape; control: ControlMap; isExclusive: boolean },
  keys: SmallKeys | undefined,
  format: RowFormat,
  cleanup: Cleanup,
): UnpinnedStats {
  const { layout, labels } = format;
  const dense = keys && DenseStats.fits(keys) ? new DenseStats(keys) : undefined;
  // Both banks are made now, so that a reading cannot fail for want of memory.
  const createBank = (): BpfMap => cleanup.own(dense?.createBank() ?? HashedStats.createBank(shape, layout));
  let [active, idle] = [createBank(), createBank()];
  const selector = cleanup.own(createSelector(active));
  const table = (name: keyof StatsTables): BpfMap => cleanup.own(HashedStats.createTable(name, shape, layout));
  const labelOf = (number: number): string => labels.texts[number] ?? "";
  const cells =
    dense ?? new HashedStats(shape, layout, labelOf, { admitted: table("admitted"), pages: table("pages") });
  const ledger = new Ledger();
  return {
    finder: cells.finder(selector, new StatsCode(isExclusive, control.count("skipped")), format),
    read(rows, request, wanted) {
      activate(selector, idle);
      [active, idle] = [idle, active];
      cells.collect(idle, ledger)?.();
      return ledger.read(request, wanted, rows);
    },
  };
}
