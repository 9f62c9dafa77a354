import type { Cleanup } from "../../../common/cleanup.ts";
import type { Attached, Counter, Counters, ReadRequest, Reading, RowSink, Rule } from "../../../counting/counter.ts";
import { contextNamed } from "../../../query/expression/names.ts";
import { ensureUsable, explained } from "../failures.ts";
import { columnOf } from "../../../query/columns.ts";
import { PinnedCounter } from "./pinned-counter.ts";
import { COMM_WIDTH, columnWidths, STRING_WIDTH, WORD } from "../maps/rows.ts";
import { PinnedStore } from "./store.ts";
import type { PreparedRule } from "../probes/prepare.ts";
import { hasChanged } from "../../../symbols/probed-file.ts";
import type { Query } from "../../../query/query.ts";

/** Reading a counter loads nothing that finds probes or compiles rules. */
const compiler = (): Promise<typeof import("./rules.ts")> => import("./rules.ts");

/** With no rule to go by, a key that is a field gets room for a string. */
function keyWidths({ shape }: Counter, prepared: readonly PreparedRule[]): number[] {
  if (shape.kind === "indexed") return [];
  if (prepared.length > 0) return columnWidths(prepared.flatMap(({ plans }) => plans));
  return shape.by.map((key) => {
    if (contextNamed(key) === "comm") return COMM_WIDTH;
    return columnOf(key).type === "integer" || ["event", "ret", "errno", "ustack", "kstack"].includes(key)
      ? WORD
      : STRING_WIDTH;
  });
}

export class BpfCounters extends PinnedStore<Counter> implements Counters {
  protected readonly kind = "counter";
  private readonly resets = new Map<string, { commit(): void; maps: Cleanup }>();

  private withCounter<T>(counter: Counter, action: (pinned: PinnedCounter) => T | Promise<T>): Promise<T> {
    return this.use(counter, async (stored, cleanup) => action(await PinnedCounter.open(counter, stored, cleanup)));
  }

  create(counter: Counter, queries: Query[]): Promise<Attached> {
    return explained(async () => {
      ensureUsable(this.context);
      const { attachedOf, attachRule, prepareRule, withCache } = await compiler();
      const prepared = await Promise.all(
        queries.map((query) => prepareRule(withCache(query, this.context), counter.coalesceHits)),
      );
      const notices = await this.make(counter, keyWidths(counter, prepared), async (stored, cleanup) => {
        const pinned = await PinnedCounter.open(counter, stored, cleanup);
        pinned.createCells();
        const enableFlags: number[] = [];
        for (const rule of prepared) enableFlags.push(await attachRule(pinned, rule));
        for (const enableFlag of enableFlags) pinned.control.set(enableFlag, true);
      });
      return attachedOf(prepared, notices);
    });
  }

  attach(counter: Counter, _rule: Rule, query: Query): Promise<Attached> {
    return this.withCounter(counter, async (pinned) => {
      ensureUsable(this.context);
      const { attachedOf, attachRule, prepareRule, switchCounter, withCache } = await compiler();
      const prepared = await prepareRule(withCache(query, this.context), counter.coalesceHits);
      try {
        pinned.control.set(await attachRule(pinned, prepared), true);
        // A disabled counter has had the probes only to learn that the kernel takes them.
        if (!counter.enabled) await switchCounter(pinned);
      } catch (error) {
        await this.detach({ ...counter, rules: counter.rules.slice(0, -1) }).catch(() => undefined);
        throw error;
      }
      return attachedOf([prepared]);
    });
  }

  detach(counter: Counter): Promise<void> {
    return this.withCounter(counter, async (pinned) => (await compiler()).detachOtherRules(pinned));
  }

  verify(counter: Counter): Promise<void> {
    return this.withCounter(counter, () => undefined);
  }

  members(counter: Counter, token: string): Promise<number[]> {
    return this.membersIn(counter, (stored) => stored.ruleDirectory(token));
  }

  outdatedRules(counter: Counter): Promise<string[]> {
    return this.withCounter(counter, ({ metadata }) => metadata.files.filter(hasChanged).map(({ token }) => token));
  }

  setEnabled(counter: Counter): Promise<void> {
    return this.withCounter(counter, async (pinned) => (await compiler()).switchCounter(pinned));
  }

  read(counter: Counter, request: ReadRequest, sink?: RowSink): Promise<Reading> {
    return this.withCounter(counter, async (pinned) => (await pinned.read(request, false, sink)).reading);
  }

  beginReset(counter: Counter, request: ReadRequest, sink?: RowSink): Promise<Reading> {
    this.resets.get(counter.id)?.maps.close();
    return this.withCounter(counter, async (pinned) => {
      const { reading, commit } = await pinned.read(request, true, sink);
      this.resets.set(counter.id, { commit, maps: pinned.cleanup.move() });
      return reading;
    });
  }

  commitReset(counter: Counter): Promise<void> {
    const reset = this.resets.get(counter.id);
    this.resets.delete(counter.id);
    return explained(() => reset?.commit()).finally(() => reset?.maps.close());
  }

  add(counter: Counter, index: number[], amount: bigint): Promise<void> {
    return this.withCounter(counter, (pinned) => pinned.indexedCells().addToGlobal(index, amount));
  }

  destroy(counter: Counter): Promise<void> {
    return this.remove(counter);
  }

  protected override async repair(counter: Counter): Promise<void> {
    await this.setEnabled(counter);
    await this.detach(counter);
  }
}
