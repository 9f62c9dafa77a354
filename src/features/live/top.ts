/** Keeps the screen of `hitctl top` up to date. */
import type { ReadRequest } from "../../counting/counter.ts";
import { Screen } from "../../output/screen.ts";
import { stdout } from "../../output/sink.ts";
import { colorsFor } from "../../output/terminal.ts";
import { betweenReadings } from "../metrics/observer.ts";
import { newWindow } from "./rates.ts";
import { TopView, type ShownCounter, type TopOrder } from "./top-view.ts";

/** How soon a key that needs a new reading gets it. */
const POLL_MS = 100;

export interface TopSettings {
  /** In milliseconds. */
  interval: number;
  order: TopOrder;
  perCpu: boolean;
  /** The counters that were asked for, if any. */
  names?: readonly string[];
  read(perCpu: boolean, window: ReadRequest["window"]): Promise<ShownCounter[]>;
  /** Closes the screen, as q does. */
  until?: Promise<unknown>;
}

export async function showTop({ interval, order, perCpu, names, read, until }: TopSettings): Promise<void> {
  const view = new TopView(order, perCpu, colorsFor(stdout));
  const window = newWindow(interval);
  let due = 0;
  const refresh = async (): Promise<void> => {
    due = performance.now() + interval;
    view.update(await read(view.perCpu, window), names);
  };
  await refresh();
  const screen = new Screen(view, betweenReadings);
  void until?.finally(() => screen.close());
  const delay = (): number => (view.isPaused ? POLL_MS : Math.min(POLL_MS, Math.max(1, due - performance.now())));
  await screen.refreshUntilQuit(delay, async () => {
    if (!view.isStale && (view.isPaused || performance.now() < due)) return;
    await refresh();
    screen.draw();
  });
}
