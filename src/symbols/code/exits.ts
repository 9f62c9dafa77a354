/** Finds the instructions at which a call of a function ends, following its tail calls. */
import { splitCompilerSuffix } from "../function-name.ts";
import type { CodeRange } from "./call-frames.ts";
import type { FileCode } from "./file-code.ts";
import { possibleInwardJumps } from "./inward-jumps.ts";
import { holds, outlineOf, type Outline } from "./outline.ts";
import { relayOf, type Relay } from "./relay.ts";

export interface Exits {
  /** Return instructions that only this function's calls reach. */
  own: number[];
  /** Return instructions that other calls reach too, such as those of a function that this one jumps to. */
  shared: number[];
  /** Tail calls into code that cannot be followed. There are no shared returns beside them. */
  tailCalls: number[];
  /** How a call gets to the shared returns, where that is by known tail calls. Otherwise it is followed from its entry. */
  relay?: Relay;
}

/** Each shared return slows the other function down, so a wide web of tail calls is not followed. */
const MAX_FOLLOWED_PIECES = 32;

export class ExitFinder {
  private readonly outlines = new Map<number, Outline | undefined>();
  private readonly inwardJumps: Map<number, number[]>;
  /** By the name of their function. Only a switch's table may lead to them. */
  private readonly coldParts = new Map<string, number[]>();

  /** `functions` are all that will be asked about. */
  constructor(
    private readonly code: FileCode,
    functions: readonly CodeRange[],
    private readonly isGo: boolean,
  ) {
    this.inwardJumps = possibleInwardJumps(code, functions);
    for (const { name, address } of isGo ? [] : code.functions) {
      if (!name.includes(".cold")) continue;
      const { base } = splitCompilerSuffix(name);
      this.coldParts.set(base, [...(this.coldParts.get(base) ?? []), Number(address)]);
    }
  }

  /** Undefined if they cannot be found. */
  exitsOf(range: CodeRange, symbol: string): Exits | undefined {
    const outline = outlineOf(this.code, range, this.isGo);
    if (!outline) return undefined;
    const ways = outline.departures.map((departure) => ({ departure, pieces: this.follow(departure.target, range) }));
    const coldParts = this.coldParts.get(splitCompilerSuffix(symbol).base) ?? [];
    const cold = coldParts.map((start) => this.follow(start, range));
    const isEnteredMidway = this.isEnteredMidway(range);
    const mayReturn = (pieces: Outline[] | undefined): boolean =>
      pieces?.some(({ returns }) => returns.length > 0) ?? true;
    const leaving = ways.filter(({ pieces }) => mayReturn(pieces)).map(({ departure }) => departure);
    const isPlain = !isEnteredMidway && !cold.some(mayReturn);
    const reached = [...ways.map(({ pieces }) => pieces), ...cold];
    if (reached.every((pieces) => pieces !== undefined)) {
      const pieces = [...new Set(reached.filter(mayReturn).flat())];
      const shared = pieces.flatMap(({ returns }) => returns);
      if (isEnteredMidway) return { own: [], shared: [...outline.returns, ...shared], tailCalls: [] };
      const relay = isPlain && shared.length > 0 ? relayOf(this.code, leaving, pieces) : undefined;
      return { own: outline.returns, shared, tailCalls: [], relay };
    }
    if (!isPlain || !leaving.every((one) => one.isTailCall())) return undefined;
    return { own: outline.returns, shared: [], tailCalls: leaving.flatMap(({ at }) => at ?? []) };
  }

  private outlineAt(address: number | undefined): Outline | undefined {
    const range = address === undefined ? undefined : this.code.rangeAt(address);
    if (!range) return undefined;
    if (!this.outlines.has(range.start)) this.outlines.set(range.start, outlineOf(this.code, range, this.isGo));
    return this.outlines.get(range.start);
  }

  /** The code outside `origin` that a jump to `target` can lead to; undefined if it is not all known. */
  private follow(target: number | undefined, origin: CodeRange): Outline[] | undefined {
    const pieces = new Set<Outline>();
    const pending = new Set([target]);
    for (const address of pending) {
      // Tail calls that lead back to the entry would end several calls with one return.
      if (address === origin.start) return undefined;
      if (address !== undefined && holds(origin, address)) continue;
      const outline = this.outlineAt(address);
      if (!outline || pieces.add(outline).size > MAX_FOLLOWED_PIECES) return undefined;
      for (const departure of outline.departures) pending.add(departure.target);
    }
    return [...pieces];
  }

  /** A function's cold part jumps back into it too. Unlike another function, it starts with a frame. */
  private isEnteredMidway(range: CodeRange): boolean {
    return (this.inwardJumps.get(range.start) ?? []).some((source) => {
      const other = this.outlineAt(source);
      if (!other) return this.code.rangeAt(source) !== undefined;
      const jumpsIn = other.departures.some(({ target = 0 }) => target !== range.start && holds(range, target));
      return jumpsIn && this.code.frames.hasFrameAt(other.start) !== true;
    });
  }
}
