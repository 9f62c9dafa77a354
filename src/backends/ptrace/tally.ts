import type { RunRequest } from "../../counting/backend.ts";
import { addToCell, emptyCell, pushRows } from "../../counting/cells.ts";
import type { Cell, Key, Reading, Row } from "../../counting/counter.ts";
import { evaluateInteger, evaluateValue, type Hit } from "../../query/expression/evaluate.ts";
import type { SyscallField } from "../../query/syscall-events.ts";
import type { Value } from "../../query/value.ts";
import { possibleCpuCount } from "../../sys/kernel/cpus.ts";
import type { Plan } from "./sites.ts";

interface Entry {
  values: Value[];
  /** One for each possible CPU, or one in all. */
  cells: Cell[];
}

const identity = (values: readonly Value[]): string =>
  values.map((value) => (typeof value === "string" ? JSON.stringify(value) : String(value))).join();

/** The key of a plan whose hits all share one, as under `--by event`. */
function fixedKey({ key }: Plan): string[] | undefined {
  const texts = key.flatMap((term) => (term.op === "text" ? [term.value] : []));
  return texts.length === key.length ? texts : undefined;
}

/** The counter of one run. */
export class Tally {
  private readonly entries = new Map<string, Entry>();
  private readonly fixedEntries = new Map<Plan, Entry>();
  private dropped = 0n;
  private unreadable = 0n;

  constructor(private readonly request: RunRequest) {}

  count(plan: Plan, hit: Hit<SyscallField>): void {
    const passes = plan.filter ? evaluateInteger(plan.filter, hit) : 1n;
    if (passes === 0n) return;
    const amount = plan.sum ? evaluateInteger(plan.sum, hit) : 1n;
    const cpu = this.request.perCpu ? hit.context("cpu") : 0n;
    if (passes === null || amount === null || cpu === null) {
      this.unreadable++;
      return;
    }
    const cell = (this.fixedEntries.get(plan) ?? this.entryFor(plan, hit))?.cells[Number(cpu)];
    if (cell) addToCell(cell, amount);
    else this.dropped++;
  }

  /** `plans` supply the keys that never appeared, for `--zeros`. */
  reading(plans: readonly Plan[]): Omit<Reading, "caveats"> {
    const { shape, rule, zeros } = this.request;
    const entries = new Map(this.entries);
    // A key that was dropped is not known to be 0.
    for (const values of zeros && this.dropped === 0n ? plans.map(fixedKey) : []) {
      if (values && !entries.has(identity(values))) entries.set(identity(values), this.newEntry(values));
    }
    const names = rule.keyTemplate === undefined ? shape.by : ["name"];
    const rows: Row[] = [];
    for (const { values, cells } of entries.values()) {
      const key: Key = Object.fromEntries(names.map((name, position) => [name, values[position] ?? null]));
      pushRows(rows, { key }, { cpus: cells }, this.request);
    }
    return { rows, dropped: this.dropped, unreadable: this.unreadable };
  }

  private entryFor(plan: Plan, hit: Hit<SyscallField>): Entry | undefined {
    const values = plan.key.map((term) => evaluateValue(term, hit));
    const id = identity(values);
    let entry = this.entries.get(id);
    if (!entry) {
      if (this.entries.size >= this.request.shape.maxKeys) return undefined;
      entry = this.newEntry(values);
      this.entries.set(id, entry);
    }
    if (plan.key.every(({ op }) => op === "text")) this.fixedEntries.set(plan, entry);
    return entry;
  }

  private newEntry(values: Value[]): Entry {
    return { values, cells: Array.from({ length: this.request.perCpu ? possibleCpuCount() : 1 }, emptyCell) };
  }
}
