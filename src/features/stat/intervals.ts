/** Each interval is the difference of two readings since the start, so that they all add up to the last. */
import { setTimeout } from "node:timers/promises";
import { identityOf, recentStats } from "../../counting/cells.ts";
import type { Reading } from "../../counting/counter.ts";
import type { Stat, TimedReading } from "./stat.ts";

/** `seconds` is the length of the interval, and `elapsed` the time from the start to its end. */
export type Interval = TimedReading & { time: Date; elapsed: number };

export function difference(now: Reading, before: Reading, zeros: boolean): Reading {
  const earlier = new Map(before.rows.map((row) => [identityOf(row), row]));
  const statsIn = recentStats(now);
  const rows = now.rows.map((row) => {
    const identity = identityOf(row);
    const value = row.value - (earlier.get(identity)?.value ?? 0n);
    earlier.delete(identity);
    // The first interval has no reading before it, and so has all the values.
    return { ...row, value, ...(statsIn && { stats: statsIn(identity) }) };
  });
  // A sum that has come back to 0 has no row.
  for (const row of earlier.values()) rows.push({ ...row, value: -row.value });
  return {
    rows: rows.filter(({ value }) => zeros || value !== 0n),
    dropped: now.dropped - before.dropped,
    unreadable: now.unreadable - before.unreadable,
    ...(now.unpaired !== undefined && { unpaired: now.unpaired - (before.unpaired ?? 0n) }),
    caveats: now.caveats,
  };
}

/** A tick that comes this near the end is left to the end, which would otherwise have a sliver of an interval. */
const SLIVER = 0.05;

/** Shows each interval until the count is over, and returns the last reading. */
export async function followIntervals(
  stat: Stat,
  { interval, duration = Infinity }: { interval: number; duration?: number },
  show: (interval: Interval) => Promise<void>,
): Promise<TimedReading> {
  const stopping = new AbortController();
  const over = stat.over.finally(() => stopping.abort());
  over.catch(() => {});
  const began = performance.now();
  let last: TimedReading = { reading: { rows: [], dropped: 0n, unreadable: 0n, caveats: [] }, seconds: 0 };
  for (let due = 0, isLast = false; !isLast;) {
    // Readings keep to a grid, so that their times do not drift. One that comes too late joins the next.
    const elapsed = performance.now() - began;
    due = Math.max(due + interval, Math.ceil(elapsed / interval) * interval);
    if (due + SLIVER * interval >= duration) await over;
    else await setTimeout(due - elapsed, undefined, { signal: stopping.signal }).catch(() => {});
    isLast = stat.isOver;
    if (isLast) await over;
    const now = await stat.read(undefined, { id: "interval", keptMs: Infinity });
    const reading = difference(now.reading, last.reading, stat.request.zeros);
    await show({ reading, seconds: now.seconds - last.seconds, elapsed: now.seconds, time: new Date() });
    last = now;
  }
  return last;
}
