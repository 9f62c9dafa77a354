/** What hitctl counts beside a user's events, to learn what the tracer leaves out without a word. */
import { plural } from "../../../../common/text.ts";
import type { CounterRule, HitsIn } from "./cell-totals.ts";
import type { Tracer } from "../tracer/tracer.ts";
import type { Selected } from "../events/selection.ts";
import type { TracerEvent } from "../events/tracer-event.ts";
import { type Tracked, escapesFrom } from "../events/scope.ts";
import type { Caveat } from "../../../../counting/caveats.ts";

/**
 * A kretprobe follows only so many calls at once, and the tracer does not tell when the kernel skips one. So a kprobe
 * counts the function's calls, and a second kretprobe, which has as much room as the first, those that it follows. The
 * calls come first, and so are read first: one that begins between the two reads does not pass for a skip.
 */
function returnSkipRules({ target, tracked }: Pick<CounterRule, "target" | "tracked">): CounterRule[] {
  if (target.kind !== "kretprobe") return [];
  return [
    { target: { ...target, kind: "kprobe" }, tracked, cell: "called" },
    { target: { ...target, atEntry: true }, tracked, cell: "followed" },
  ];
}

/** `pids` are those of a scope which knows its processes by id alone. */
export function sideRules(
  tracer: Tracer,
  selections: readonly Selected[],
  trackedFor: (event: TracerEvent) => Tracked | undefined,
  pids: readonly number[] | undefined,
): CounterRule[] {
  const rules = selections.flatMap(({ events: [event], accepted, unreadable }): CounterRule[] => {
    const tracked = trackedFor(event);
    return [
      ...(unreadable ? [{ ...unreadable, tracked, cell: "unreadable" }] : []),
      ...(accepted && tracer.dialect.counterEvents ? returnSkipRules({ ...accepted, tracked }) : []),
    ];
  });
  // A process that starts while counting is disabled is missed later all the same.
  return pids === undefined ? rules : [...rules, { ...escapesFrom(tracer, pids), cell: "escaped", always: true }];
}

/** While hits go on, this can fall a little short. */
export const returnSkips = (hits: HitsIn): bigint => hits("called") - hits("followed");

export function skippedCaveats(skips: bigint): Caveat[] {
  const message = `the kernel skipped the return of ${plural(skips, "call")}: a kretprobe follows only so many at once`;
  return skips > 0n ? [{ code: "skipped", message }] : [];
}

export function notFollowedCaveats(count: bigint, advice = "--backend bpf follows the whole tree"): Caveat[] {
  const message =
    `${plural(count, "new process", "new processes")} could not be followed: here LTTng knows a process by its id, ` +
    `with its threads but not its children; ${advice}`;
  return count > 0n ? [{ code: "not_followed", message }] : [];
}
