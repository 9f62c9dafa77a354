/**
 * A call that an exception or longjmp has ended looks just like the next one from the same place, which may be of a
 * function that the first only jumped to. So a call is handed along its tail calls, and one that comes unannounced is new.
 */
import type { FileCode } from "./file-code.ts";
import type { Departure, Outline } from "./outline.ts";
import { takesProbe } from "./probe-point.ts";

export interface Relay {
  /** The function's own jumps towards its shared returns. */
  first: number[];
  /** The jumps among the functions that it leads to. */
  onward: number[];
  /** The entries of those functions. */
  arrivals: number[];
}

const PREFIX_BYTES = 8;

/** Undefined unless the function leaves for `pieces` only by jumps that have the return address on top of the stack. */
export function relayOf(code: FileCode, leaving: readonly Departure[], pieces: readonly Outline[]): Relay | undefined {
  const isFit = (at: number | undefined): at is number =>
    at !== undefined &&
    code.frames.hasFrameAt(at) === false &&
    takesProbe(code.bytes({ start: at, end: at + PREFIX_BYTES }));
  const first = leaving.map(({ at }) => at);
  if (!first.every(isFit)) return undefined;
  const departures = pieces.flatMap((piece) => piece.departures);
  const jumpsTo = (start: number): (number | undefined)[] =>
    departures.filter(({ target }) => target === start).map(({ at }) => at);
  // Two probes on one instruction would run in no certain order.
  const isBusy = ({ start, returns }: Outline): boolean =>
    returns.includes(start) || departures.some(({ at }) => at === start);
  const arrivals = pieces
    .filter((piece) => !piece.loopsToStart && !isBusy(piece) && [piece.start, ...jumpsTo(piece.start)].every(isFit))
    .map(({ start }) => start);
  return { first, onward: arrivals.flatMap(jumpsTo).filter(isFit), arrivals };
}
