/** What `name()` makes of a number. */
import type { FlagGroup } from "../../abi/named-numbers.ts";

/** The numbers from `first` to `last` have this name. */
export interface NamedRange {
  first: bigint;
  last: bigint;
  name: string;
}

export interface Naming {
  /** What is named: "signal". */
  kind: string;
  /** Tells apart namings of one kind. */
  identity?: string;
  /** The name, or else the number. */
  print(value: bigint): string | bigint;
  /** In ascending order. Flags have none, but `groups`. */
  named(): readonly NamedRange[];
  groups?(): readonly FlagGroup[];
  /** Whether `named` may lack some numbers that have a name. */
  isPartial?(): boolean;
  /** A number that may print as `text`, and that `named` need not have. */
  parse(text: string): bigint | undefined;
  /** Every character that a number without a name may be printed with. */
  digits: string;
  /** Set where a signed number stands for its low bits. */
  bits?: 32 | 64;
  /** Whether it is no mistake to ask for a name that none of the numbers has. */
  knowsElsewhere?(matches: (name: string) => boolean): boolean;
}

export const parseNumber = (text: string): bigint | undefined =>
  /^(-?\d+|0x[0-9a-f]+)$/.test(text) ? BigInt(text) : undefined;

export const singleValues = (names: Iterable<readonly [bigint, string]>): NamedRange[] =>
  Array.from(names, ([value, name]) => ({ first: value, last: value, name })).sort((a, b) => Number(a.first - b.first));

/** Gives what `read` gave, for as many milliseconds. */
export function remembered<T>(read: () => T, lifetime = Infinity): () => T {
  let last: { value: T; until: number } | undefined;
  return () => {
    if (!last || Date.now() > last.until) last = { value: read(), until: Date.now() + lifetime };
    return last.value;
  };
}

/** A naming whose names never change. Of two for one number, the first counts. */
export function fixedNaming(kind: string, list: () => (readonly [bigint, string])[]): Naming {
  const names = remembered(() => new Map(list().reverse()));
  return {
    kind,
    print: (value) => names().get(value) ?? value,
    named: remembered(() => singleValues(names())),
    parse: parseNumber,
    digits: "-0123456789",
  };
}
