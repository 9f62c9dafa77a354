import { integerType, type IntegerType } from "../../../query/event.ts";
import type { UserArgument, UserSite } from "../../../symbols/user-site.ts";
import type { Registers } from "../../../sys/child/registers.ts";
import { StoppedHit, type HitPlace, type Known } from "../hit.ts";

/** A thread at a function's or marker's breakpoint. */
export class ProbeHit extends StoppedHit {
  constructor(
    private readonly registers: Registers,
    private readonly site: UserSite,
    known: Known,
    readonly place: HitPlace,
    private readonly bits: 32 | 64,
  ) {
    super(registers.tid, known);
    if (site.result) this.ret = this.argument(site.result);
  }

  /** For the return of the call that begins here. */
  keptArguments(): Map<string, bigint | null> {
    const { arguments: all } = this.site;
    const narrowed = (value: bigint | null, { size }: UserArgument): bigint | null =>
      value && BigInt.asIntN(8 * size, value);
    return new Map(all.map((argument, i) => [`arg${i}`, narrowed(this.argument(argument), argument)]));
  }

  protected read(source: number | "nr"): bigint | null {
    const argument = this.site.arguments[source as number];
    return argument ? this.argument(argument) : null;
  }

  private argument({ location, size, signed }: UserArgument): bigint | null {
    if (location.kind === "unreadable") return null;
    if (location.kind === "constant") return location.value;
    const base = this.registers.get(location.kind === "register" ? location.register : location.base);
    if (base === undefined) return null;
    if (location.kind === "register") return location.secondByte ? base >> 8n : base;
    const { index, offset } = location;
    const steps = index ? this.registers.get(index.register) : 0n;
    if (steps === undefined) return null;
    const address = BigInt.asUintN(this.bits, base + offset + steps * BigInt(index?.scale ?? 0));
    return this.integerAt("user", address, integerType((8 * size) as IntegerType["bits"], signed));
  }
}
