/** Whether a glob can match a key of which only the form is known. */

/**
 * Stretches of text, in order: that very text, one character out of some, any number of them, or any text of up to
 * so many bytes.
 */
type Stretch = string | { oneOf: string } | { anyOf: string } | { maxBytes: number };

/** The forms that one part of a key can take. */
export type Domain = Stretch[][];

export const ANY_TEXT = { maxBytes: Infinity };

/** A glob as an automaton, whose states are the places between its pieces. */
export class GlobWalker {
  private readonly pieces: string[];
  /** Many events share a domain, and that of errno is large. */
  private readonly crossings = new WeakMap<Domain, Map<string, number[]>>();

  constructor(glob: string) {
    this.pieces = glob.match(/\\[*?]|./gsu) ?? [];
  }

  /** Whether the glob matches some text that has one form from each of `domains`, joined by commas. */
  meets(domains: readonly Domain[]): boolean {
    const ends = domains.reduce(
      (at, domain, i) => this.cross(i === 0 ? at : this.step(at, ","), domain),
      this.closure([0]),
    );
    return ends.includes(this.pieces.length);
  }

  private cross(from: number[], domain: Domain): number[] {
    const known = this.crossings.get(domain) ?? new Map<string, number[]>();
    const ends = known.get(from.join()) ?? [
      ...new Set(domain.flatMap((form) => form.reduce((at: number[], stretch) => this.walk(at, stretch), from))),
    ];
    this.crossings.set(domain, known.set(from.join(), ends));
    return ends;
  }

  private closure(states: number[]): number[] {
    const reached = new Set(states);
    for (const state of reached) if (this.pieces[state] === "*") reached.add(state + 1);
    return [...reached];
  }

  private step(states: number[], character: string): number[] {
    const next = states.flatMap((state) => {
      const piece = this.pieces[state];
      if (piece === "*") return [state];
      return piece === "?" || piece?.replace(/^\\(?=.)/, "") === character ? [state + 1] : [];
    });
    return this.closure(next);
  }

  /** An escape such as `\xff` is longer than the byte that it stands for, so a backslash lifts the bound. */
  private within(start: number, maxBytes: number): number[] {
    const reached = [start];
    let room = maxBytes;
    for (const piece of this.pieces.slice(start)) {
      if (piece.startsWith("\\")) room = Infinity;
      if (piece !== "*") room -= Buffer.byteLength(piece);
      if (room < 0) break;
      reached.push(start + reached.length);
    }
    return reached;
  }

  private walk(states: number[], stretch: Stretch): number[] {
    if (states.length === 0) return states;
    if (typeof stretch === "string") return [...stretch].reduce((at, character) => this.step(at, character), states);
    if ("maxBytes" in stretch) return this.closure(states.flatMap((state) => this.within(state, stretch.maxBytes)));
    if ("oneOf" in stretch) return this.closure([...stretch.oneOf].flatMap((one) => this.step(states, one)));
    const reached = new Set(states);
    for (const state of reached) for (const next of this.walk([state], { oneOf: stretch.anyOf })) reached.add(next);
    return [...reached];
  }
}
