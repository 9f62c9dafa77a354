import type { Caveat } from "../../../../counting/caveats.ts";
import type { RecordRequest, RecordScope } from "../../../../counting/recording.ts";
import { unreadableCaveat } from "../../../../counting/result.ts";
import { plural } from "../../../../common/text.ts";
import type { Resolved } from "../events/events.ts";
import { sumOf } from "../tracer/kernel-counter.ts";
import { returnSkips, returnSkipRules, skippedCaveats } from "../counters/return-skips.ts";
import { escapesFrom, scopeTerms } from "../events/scope.ts";
import { coverageCaveats, selectHits } from "../events/selection.ts";
import { CellTotals, type CounterRule } from "../counters/cell-totals.ts";
import { takesBytecode } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";

/** Counts, beside a recording, what the tracer leaves out of it without a word. */
export class Omissions {
  private readonly tally: CellTotals;
  private readonly coverage: () => Caveat[];
  private readonly standing: Caveat[] = [];

  constructor(tracer: Tracer, resolved: Resolved, request: RecordRequest, { pid, uid }: RecordScope) {
    const { events } = resolved;
    const hasAllTrackers = tracer.dialect.counterEvents;
    this.coverage = coverageCaveats(tracer, resolved);
    const untracked = hasAllTrackers ? undefined : events.find(({ target }) => !takesBytecode(target));
    if (untracked && (pid !== undefined || uid !== undefined)) {
      const message = `${tracer.name} records ${untracked.info.name} for every process; --context pid tells them apart`;
      this.standing.push({ code: "out_of_scope", message });
    }

    // Without trackers, other users' unreadable hits count too: a needless caveat is better than a missing one.
    const tracked = hasAllTrackers ? { uid } : undefined;
    const selection =
      request.filter === undefined ? [] : selectHits(tracer, events, request.filter, scopeTerms({ pid }));
    const taps = selection.flatMap(({ unreadable }): CounterRule[] =>
      unreadable ? [{ ...unreadable, tracked, cell: "unreadable" }] : [],
    );
    const recorded = events.map(({ target }) => ({ target, tracked: { pid, uid } }));
    taps.push(...returnSkipRules(tracer, recorded));
    if (pid !== undefined) taps.push({ ...escapesFrom(tracer, pid), cell: "children" });
    this.tally = new CellTotals(tracer, true);
    this.tally.attach("record", taps);
  }

  caveats(): Caveat[] {
    const totals = this.tally.totals();
    const [unreadable, children] = [sumOf(totals.get("unreadable")), sumOf(totals.get("children"))];
    const caveats = [...this.coverage(), ...this.standing, ...skippedCaveats(returnSkips(totals))];
    if (unreadable > 0n) caveats.push(unreadableCaveat(unreadable));
    if (children > 0n) {
      const message =
        `${plural(children, "new process", "new processes")} went unrecorded: LTTng tracks one process id, with its ` +
        "threads but not its children; --system-wide records every process";
      caveats.push({ code: "not_followed", message });
    }
    return caveats;
  }

  close(): void {
    this.tally.close();
  }
}
