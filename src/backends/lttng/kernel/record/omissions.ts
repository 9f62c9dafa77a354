import { unreadableCaveat, type Caveat } from "../../../../counting/caveats.ts";
import type { Resolved } from "../events/events.ts";
import { scopeTerms, type Tracked } from "../events/scope.ts";
import { selectHits } from "../events/selection.ts";
import { CellTotals, hitsIn } from "../counters/cell-totals.ts";
import { takesBytecode } from "../tracer/target.ts";
import type { Tracer } from "../tracer/tracer.ts";
import type { Query } from "../../../../query/query.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { sideRules, notFollowedCaveats, returnSkips, skippedCaveats } from "../counters/side-counts.ts";

/** Counts, beside a recording, what the tracer leaves out of it without a word. Returns how to ask for the caveats. */
export function watchOmissions(
  tracer: Tracer,
  resolved: Resolved,
  { filter }: Query,
  { pids, uid }: Tracked,
  cleanup: Cleanup,
): () => Caveat[] {
  const hasAllTrackers = tracer.dialect.counterEvents;
  const untracked = hasAllTrackers ? undefined : resolved.events.find(({ target }) => !takesBytecode(target));
  const standing: Caveat[] = [];
  if (untracked && (pids !== undefined || uid !== undefined)) {
    const message = `${tracer.name} records ${untracked.info.name} for every process; --context pid tells them apart`;
    standing.push({ code: "out_of_scope", message });
  }

  // Without trackers, other users' unreadable hits count too: a needless caveat is better than a missing one.
  const tracked = hasAllTrackers ? { pids, uid } : undefined;
  const selections = selectHits(tracer, resolved.events, filter, scopeTerms({ pids }));
  const rules = sideRules(tracer, selections, () => tracked, pids);
  const totals = cleanup.own(new CellTotals(tracer, true));
  totals.attach("record", rules);
  return () => {
    const hits = hitsIn(totals.read());
    return [
      ...resolved.caveats(),
      ...standing,
      ...skippedCaveats(returnSkips(hits)),
      ...(hits("unreadable") > 0n ? [unreadableCaveat(hits("unreadable"))] : []),
      ...notFollowedCaveats(hits("escaped"), "--system-wide records every process"),
    ];
  };
}
