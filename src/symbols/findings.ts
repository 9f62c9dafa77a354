import { HitctlError } from "../common/errors.ts";
import { listOf } from "../common/text.ts";
import type { Caveat, CaveatCode } from "../counting/caveats.ts";
import type { FunctionProbe } from "./user-site.ts";

export interface Obstacle<T> {
  applies(item: T): boolean;
  reason: string;
  hint(name: string): string;
  /** Whether leaving this one out misses no hit. */
  isHarmless?(item: T): boolean;
}

/** What the user must know about the functions that one probe matched. */
export class Findings {
  readonly notices: string[] = [];
  readonly caveats: Caveat[] = [];

  constructor(readonly probe: FunctionProbe) {}

  /** Adds a caveat about these functions, if there are any. */
  doubt(code: CaveatCode, functions: readonly { name: string }[], describe: (names: string) => string): void {
    if (functions.length === 0) return;
    const message = describe(listOf(functions.map(({ name }) => name)));
    this.notices.push(message);
    this.caveats.push({ code, message });
  }

  /** Leaves out what cannot be counted, with a notice; throws the reason if nothing remains. */
  without<T extends { name: string }>(items: T[], { applies, reason, hint, isHarmless }: Obstacle<T>): T[] {
    const refused = items.filter(applies);
    if (!refused[0]) return items;
    const names = listOf(refused.map(({ name }) => name));
    if (refused.length === items.length) {
      throw new HitctlError("UNSUPPORTED", `cannot count ${names} in ${this.probe.path}: ${reason}`, {
        hint: hint(refused[0].name),
      });
    }
    const message = `${this.probe.text} leaves out ${names}: ${reason}`;
    this.notices.push(message);
    if (!isHarmless || !refused.every(isHarmless)) this.caveats.push({ code: "probes_left_out", message });
    return items.filter((item) => !applies(item));
  }
}
