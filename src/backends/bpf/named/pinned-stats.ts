/** The statistics of a named counter: the latest hits are in its banks, and all before those in its ledger's file. */
import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { deserialize, serialize } from "node:v8";
import { mapInfo } from "../../../abi/bpf.ts";
import { errnoOf, HitctlError } from "../../../common/errors.ts";
import type { KeyedShape } from "../../../counting/counter.ts";
import { Ledger, type LedgerState } from "../../../counting/ledger.ts";
import { Selector } from "../../../counting/selection.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { CellFinder } from "../code/actions.ts";
import { StatsCode } from "../code/statistics.ts";
import type { Taken } from "../maps/cell-layout.ts";
import { activate, createSelector, sortBanks, type Reader } from "../maps/hash-cells.ts";
import { HASHED_CELL_BYTES, HashedStats } from "../maps/stats-cells.ts";
import type { PinnedObject } from "./pinned-object.ts";

const bankNames = ["bank-0", "bank-1"] as const;

export function createPinnedStats({ stored, cleanup, layout }: PinnedObject, shape: KeyedShape): void {
  const pin = (name: string, map: BpfMap): BpfMap => stored.directory.pin(name, cleanup.own(map));
  pin("selector", createSelector(pin(bankNames[0], HashedStats.createBank(shape, layout))));
  pin(bankNames[1], HashedStats.createBank(shape, layout));
  for (const name of ["admitted", "pages"] as const) pin(name, HashedStats.createTable(name, shape, layout));
  writeFileSync(stored.ledgerPath, serialize(new Ledger().state), { mode: 0o600 });
}

/** Its methods need the state lock held. */
export class PinnedStats {
  private readonly cells: HashedStats;
  private readonly selector: BpfMap;
  private readonly banks: [BpfMap, BpfMap];

  constructor(
    private readonly pinned: PinnedObject,
    shape: KeyedShape,
  ) {
    const { stored, cleanup, layout, labelOf } = pinned;
    const open = (name: string): BpfMap => stored.openMap(name, cleanup);
    this.selector = open("selector");
    this.banks = [open(bankNames[0]), open(bankNames[1])];
    const { key_size, value_size } = this.banks[0].info(mapInfo);
    if (key_size !== layout.size || value_size !== HASHED_CELL_BYTES) throw stored.damaged();
    this.cells = new HashedStats(shape, layout, labelOf, { admitted: open("admitted"), pages: open("pages") });
  }

  finder(templated: boolean): CellFinder {
    const { control, layout, labels, stacks } = this.pinned;
    const code = new StatsCode(false, control.count("skipped"));
    return this.cells.finder(this.selector, code, { layout, labels, templated, stacks });
  }

  /** The ledger has this name from when it takes in a bank until that is cleared, so a kill counts no hit twice. */
  private pathWhileClearing(bank: BpfMap): string {
    return `${this.pinned.stored.ledgerPath}.${bankNames[this.banks.indexOf(bank)]}`;
  }

  private load(): Ledger {
    const { stored } = this.pinned;
    for (const bank of this.banks) {
      if (!existsSync(this.pathWhileClearing(bank))) continue;
      this.cells.collect(bank, new Ledger())?.();
      renameSync(this.pathWhileClearing(bank), stored.ledgerPath);
    }
    try {
      const state = deserialize(readFileSync(stored.ledgerPath)) as LedgerState;
      if (state.totals instanceof Map && state.windows instanceof Map) return new Ledger(state);
    } catch (error) {
      if (errnoOf(error) === "EMFILE") throw error;
    }
    throw stored.damaged(stored.ledgerPath);
  }

  /** Returns the error if the ledger cannot be written, in which case nothing has changed. */
  private save(ledger: Ledger, taken?: { bank: BpfMap; clear: () => void }): HitctlError | undefined {
    const { ledgerPath } = this.pinned.stored;
    const staged = `${ledgerPath}.next`;
    try {
      writeFileSync(staged, serialize(ledger.state), { mode: 0o600 });
      renameSync(staged, taken ? this.pathWhileClearing(taken.bank) : ledgerPath);
    } catch (cause) {
      if (existsSync(staged)) rmSync(staged);
      return new HitctlError("IO_ERROR", `cannot write ${ledgerPath}: ${errnoOf(cause)}`, {
        hint: "make room in the state directory, or make it writable; no hit is lost meanwhile",
        cause,
      });
    }
    if (!taken) return undefined;
    taken.clear();
    renameSync(this.pathWhileClearing(taken.bank), ledgerPath);
    return undefined;
  }

  /** Where the ledger cannot be written a reading is whole all the same, since the banks then keep their hits. */
  take({ rows, request, selector }: Reader, resetting: boolean): Taken {
    const ledger = this.load();
    const { active, idle = active } = sortBanks(this.selector, ...this.banks);
    const clearIdle = this.cells.collect(idle, ledger);
    let failure = clearIdle && this.save(ledger, { bank: idle, clear: clearIdle });
    activate(this.selector, idle);
    const clear = this.cells.collect(active, ledger);
    const { recent } = ledger.read(request, selector, rows);
    if (resetting) ledger.beginReset();
    if (clear || resetting || request.window) failure ??= this.save(ledger, clear && { bank: active, clear });
    if (resetting && failure) throw failure;
    const keys = resetting ? this.cells.release(new Selector(request)) : 0;
    const commit = (): void => {
      const later = this.load();
      later.commitReset(request);
      const error = this.save(later);
      if (error) throw error;
    };
    return { recent: failure ? undefined : recent, commit, keys };
  }
}
