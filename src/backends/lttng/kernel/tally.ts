/** Sends hits to named cells, through as many banks as it takes. Its totals only ever grow. */
import { Cleanup } from "../../../common/cleanup.ts";
import type { Bank } from "./bank.ts";
import { CounterEventBank } from "./counter-event-bank.ts";
import { FullBufferBank } from "./full-buffer-bank.ts";
import type { Handle } from "./handle.ts";
import { addTo, type PerCpu } from "./kernel-counter.ts";
import { countingModules, loadModules } from "./modules.ts";
import { GROUP_SLOTS, inGroups } from "./notifier-group.ts";
import { unsupported } from "./refusal.ts";
import type { Tracked } from "./scope.ts";
import type { Hits } from "./selection.ts";
import { isUnlisted, takesBytecode, targetIdentity, wildcardFor } from "./target.ts";
import type { Tracer } from "./tracer.ts";

export interface Tap extends Hits {
  cell: string;
  tracked?: Tracked;
  /** It counts while the tally is disabled, too. */
  always?: boolean;
}

interface Slot {
  bank: Bank;
  number: number;
  tap: Tap;
  /** Each owner's connections. A probe on code has one, which its owners share. */
  owners: Map<string, Handle[]>;
}

/** Taps can share a bank if this is equal. */
const bankKey = ({ tracked, always }: Tap): string => `${tracked?.pid} ${tracked?.uid} ${always}`;
const slotKey = ({ target, cell }: Tap): string => `${targetIdentity(target)}\n${cell}`;

export class Tally {
  private readonly banks = new Map<Bank, Slot[]>();
  private readonly retired = new Map<string, PerCpu>();

  /** With `coalesce`, taps that send one target to one cell share a slot, and so count a hit once. */
  constructor(
    private readonly tracer: Tracer,
    private enabled: boolean,
    private readonly coalesce = false,
  ) {}

  /** A failure leaves the tally as it was. */
  attach(owner: string, taps: readonly Tap[]): void {
    const shared = new Map(this.liveSlots().map(({ tap }) => [slotKey(tap), tap]));
    const fresh: Tap[] = [];
    const joining: Tap[] = [];
    for (const tap of taps) {
      const first = this.coalesce ? shared.get(slotKey(tap)) : undefined;
      if (first && bankKey(first) !== bankKey(tap)) {
        throw unsupported(`LTTng cannot coalesce hits of ${tap.target.name} across these different scopes`);
      }
      shared.set(slotKey(tap), first ?? tap);
      (first ? joining : fresh).push(tap);
    }
    const undo = new Cleanup();
    try {
      const banks = this.batches(fresh).map((batch) => this.fill(undo, owner, batch));
      for (const [bank, slots] of banks) this.banks.set(bank, slots);
      undo.move();
      undo.defer(() => this.detach(owner));
      const slots = new Map(this.liveSlots().map((slot) => [slotKey(slot.tap), slot]));
      for (const tap of joining) this.join(slots.get(slotKey(tap)) as Slot, owner, tap);
      this.switchBanks();
    } catch (error) {
      undo.close();
      throw error;
    }
  }

  private liveSlots(): Slot[] {
    return [...this.banks.values()].flat().filter(({ owners }) => owners.size > 0);
  }

  private switchBanks(): void {
    for (const [bank, [slot]] of this.banks) bank.setEnabled(this.enabled || slot?.tap.always === true);
  }

  private batches(taps: readonly Tap[]): Tap[][] {
    const limit = this.tracer.dialect.counterEvents ? Infinity : GROUP_SLOTS;
    const withKey = (key: string): Tap[] => taps.filter((tap) => bankKey(tap) === key);
    return [...new Set(taps.map(bankKey))].flatMap((key) => inGroups(withKey(key), limit));
  }

  private openBank(taps: readonly Tap[]): Bank {
    const { tracer } = this;
    loadModules(countingModules(tracer.dialect));
    if (!tracer.dialect.counterEvents) return new FullBufferBank(tracer, taps.length);
    return new CounterEventBank(tracer, taps.length, taps[0]?.tracked ?? {});
  }

  private fill(undo: Cleanup, owner: string, taps: readonly Tap[]): [Bank, Slot[]] {
    const bank = undo.own(this.openBank(taps));
    const slots = taps.map((tap, number): Slot => {
      const { target, filter } = tap;
      if (isUnlisted(target)) bank.connect(number, ...wildcardFor(target));
      return { bank, number, tap, owners: new Map([[owner, [bank.connect(number, target, { filter })]]]) };
    });
    bank.prepare();
    return [bank, slots];
  }

  private join({ bank, number, owners, tap: { target } }: Slot, owner: string, { filter }: Tap): void {
    const [shared] = takesBytecode(target) ? [] : [...owners.values()].flat();
    owners.set(owner, [...(owners.get(owner) ?? []), shared ?? bank.connect(number, target, { filter })]);
  }

  /** What the owner's taps counted stays in the totals. */
  detach(owner: string): void {
    const unused: Bank[] = [];
    for (const [bank, slots] of this.banks) {
      const owned = slots.filter(({ owners }) => owners.has(owner));
      const isShared = slots.some(({ owners }) => owners.size > (owners.has(owner) ? 1 : 0));
      for (const { owners } of owned) {
        const connections = new Set(owners.get(owner));
        owners.delete(owner);
        for (const other of [...owners.values()].flat()) connections.delete(other);
        if (isShared) for (const connection of connections) bank.disconnect(connection);
      }
      if (!isShared) unused.push(bank);
    }
    for (const bank of unused) bank.setEnabled(false);
    if (unused.length > 0) this.tracer.quiesce();
    for (const bank of unused) {
      for (const { tap, number } of this.banks.get(bank) ?? []) addTo(this.retired, tap.cell, bank.read(number));
      this.banks.delete(bank);
      bank.close();
    }
  }

  setEnabled(enabled: boolean): void {
    if (enabled === this.enabled) return;
    this.enabled = enabled;
    this.switchBanks();
    if (!enabled && this.banks.size > 0) this.tracer.quiesce();
  }

  /** Every cell that a tap has ever been sent to. */
  totals(): Map<string, PerCpu> {
    const totals = new Map(this.retired);
    for (const [bank, slots] of this.banks) {
      for (const { tap, number } of slots) addTo(totals, tap.cell, bank.read(number));
    }
    return totals;
  }

  close(): void {
    // One wait for hits under way then serves every group.
    if (this.tracer.guardian) this.setEnabled(false);
    for (const bank of this.banks.keys()) bank.close();
    this.banks.clear();
  }
}
