/** What a result says of all its rows, whichever of them it keeps: their total, and the caveats that follow. */
import { unpairedCaveat, unreadableCaveat, type Caveat } from "./caveats.ts";
import type { Key, Reading, Row, Shape } from "./counter.ts";
import { TruncatedStacks } from "./stacks.ts";
import { unbucketed } from "./statistics.ts";
import { plural } from "../common/text.ts";
import { stackKindOf } from "../query/stack.ts";

export class RowTally {
  total = 0n;
  rows = 0;
  /** The parts that any key has, and whether one is a string or a stack. */
  readonly parts: { name: string; hasText: boolean }[] = [];
  private readonly flagged = { overflow: 0, underflow: 0 };
  private readonly unbucketed = { rows: 0, values: 0n };
  /** What the hits add whose keys have a null; undefined if there are none. */
  private unknown: bigint | undefined;
  private readonly stackNames: string[];
  private readonly truncated = new TruncatedStacks();

  constructor(private readonly shape: Shape) {
    this.stackNames = shape.kind === "keyed" ? shape.by.filter(stackKindOf) : [];
  }

  add({ key, value, overflow, underflow, stats }: Row): void {
    this.rows++;
    this.total += value;
    if (overflow) this.flagged.overflow++;
    if (underflow) this.flagged.underflow++;
    if (key) this.addKey(key, value);
    const short = stats && unbucketed(stats);
    if (short === undefined || short <= 0n) return;
    this.unbucketed.rows++;
    this.unbucketed.values += short;
  }

  private partNamed(name: string): RowTally["parts"][number] {
    for (const part of this.parts) if (part.name === name) return part;
    const part = { name, hasText: false };
    this.parts.push(part);
    return part;
  }

  private addKey(key: Key, amount: bigint): void {
    let hasNull = false;
    for (const name in key) {
      const part = this.partNamed(name);
      const value = key[name];
      if (value === null) hasNull = true;
      else if (typeof value !== "bigint") part.hasText = true;
    }
    if (hasNull && amount !== 0n) this.unknown = (this.unknown ?? 0n) + amount;
    if (this.stackNames.length === 0) return;
    const stacks = this.stackNames.map((name) => key[name] ?? null);
    this.truncated.add(stacks, amount);
  }

  private bucketCaveats(): Caveat[] {
    const { rows, values } = this.unbucketed;
    if (rows === 0) return [];
    const message = `${plural(values, "value")} found the table of buckets full, so the percentiles of ${plural(rows, "row")} are not known; a larger --max-keys makes room`;
    return [{ code: "dropped", message }];
  }

  private nullKeyCaveats(stated: readonly Caveat[], isSum: boolean): Caveat[] {
    const { unknown } = this;
    // That note says the same of the names of events, and why.
    if (unknown === undefined || stated.some(({ code }) => code === "names_unknown")) return [];
    const subject = isSum ? `hits that add ${unknown}` : plural(unknown, "hit");
    return [{ code: "values_unknown", message: `a key could not be read for ${subject}, and is null` }];
  }

  /** Those that follow from the rows and from the reading's numbers. With `isSum` a value is not a number of hits. */
  caveats({ dropped, unreadable, unpaired, caveats: stated }: Reading, isSum: boolean): Caveat[] {
    const { shape } = this;
    const caveats: Caveat[] = [];
    if (dropped !== 0n) {
      const cause = shape.kind === "keyed" ? `found no room (--max-keys is ${shape.maxKeys})` : "had no index in range";
      caveats.push({ code: "dropped", message: `${plural(dropped, "hit")} ${cause}` });
    }
    if (unreadable !== 0n) caveats.push(unreadableCaveat(unreadable));
    if (unpaired) caveats.push(unpairedCaveat(unpaired));
    for (const code of ["overflow", "underflow"] as const) {
      const flagged = this.flagged[code];
      if (flagged > 0) caveats.push({ code, message: `${plural(flagged, "value")} ${code}ed and wrapped` });
    }
    return [
      ...caveats,
      ...this.bucketCaveats(),
      ...this.nullKeyCaveats(stated, isSum),
      ...this.truncated.caveats(isSum),
    ];
  }
}
