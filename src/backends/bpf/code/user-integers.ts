/** `read_u8()` and its like. As with a string, a system call whose integer is not paged in may wait for its exit. */
import { jumpIf, Label, load, store, type Listing } from "../../../abi/bpf-instructions.ts";
import type { IntegerTerm } from "../../../query/expression/typed.ts";
import { Tag, WORD } from "../maps/rows.ts";
import { waitsForMemory } from "../probes/bindings.ts";
import { fingerprint } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { readInteger } from "./fields.ts";
import { SCRATCH } from "./frame.ts";
import { keptValuesOf } from "./kept-values.ts";
import { inArea, type StringReading } from "./string-buffer.ts";
import { requireOwnMemory } from "./string-copy.ts";
import { LOWEST_ADDRESS } from "./values/string-builder.ts";

type UserInteger = IntegerTerm<Field> & { op: "integer-at" };

/** Where an integer and its tag are in the scratch area. */
interface Place {
  offset: number;
  tag: number;
}

export class UserIntegers {
  /** At the exit of a deferred call. */
  private readonly restored = new Map<string, Place>();

  constructor(private readonly reading: Omit<StringReading, "tryLater">) {}

  /** Must run before anything is counted. */
  prepare(term: UserInteger, tryLater: Label | undefined): Listing {
    const { environment } = this.reading;
    if (environment.phase === "retry") return !this.restored.has(fingerprint(term)) && this.restore(term);
    if (environment.phase !== "enter") return false;
    keptValuesOf(environment).want(term, () => {
      const place = { offset: environment.scratch.allocate(WORD), tag: environment.scratch.allocate(WORD) };
      return [{ ...place, width: WORD }, this.readInto(term, place)];
    });
    const done = new Label();
    return tryLater !== undefined && waitsForMemory(term) && [this.read(term, done, tryLater), done];
  }

  /** Leaves the value in r0. */
  load(term: UserInteger, unreadable: Label): Listing {
    const place = this.restored.get(fingerprint(term));
    if (!place) return this.read(term, unreadable);
    return [
      [load(1, "r0", SCRATCH, place.tag), jumpIf("r0", "==", Tag.UNREADABLE, unreadable)],
      load(8, "r0", SCRATCH, place.offset),
    ];
  }

  private read(term: UserInteger, unreadable: Label, absent = unreadable): Listing {
    return [
      [this.reading.integer(term.address, unreadable), jumpIf("r0", "<", LOWEST_ADDRESS, unreadable)],
      [requireOwnMemory(this.reading, unreadable), readInteger(term, absent)],
    ];
  }

  private readInto(term: UserInteger, { offset, tag }: Place): Listing {
    const done = new Label();
    return [
      [store(1, SCRATCH, tag, Tag.UNREADABLE), store(8, SCRATCH, offset, 0), this.read(term, done)],
      [store(8, SCRATCH, offset, "r0"), store(1, SCRATCH, tag, Tag.UNSIGNED), done],
    ];
  }

  /** Only what the entry could not read, and the call has not changed, is read again. */
  private restore(term: UserInteger): Listing {
    const { environment } = this.reading;
    const done = new Label();
    const [place, code] = inArea(environment, (at) => [
      keptValuesOf(environment).restore(term, at.offset),
      waitsForMemory(term) && [
        load(1, "r0", SCRATCH, at.tag),
        jumpIf("r0", "!=", Tag.UNREADABLE, done),
        this.readInto(term, at),
      ],
      done,
    ]);
    this.restored.set(fingerprint(term), place);
    return code;
  }
}
