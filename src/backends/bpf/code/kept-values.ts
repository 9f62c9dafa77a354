/**
 * A call that is deferred until its exit must count with the values of its entry, but by then a descriptor may be closed
 * and a buffer filled. So the entry keeps each value beside the call, and the exit takes it from there.
 */
import { jump, jumpIf, Label, load, loadConstant, mov, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { mapInfo } from "../../../abi/bpf.ts";
import { bytes, struct, u64 } from "../../../abi/layout.ts";
import { subterms, type Term } from "../../../query/expression/typed.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { STRING_WIDTH } from "../maps/rows.ts";
import { fingerprint } from "../probes/hook-plan.ts";
import type { Field } from "../probes/hook.ts";
import { copy, FRAME, pointTo, SCRATCH, Slot, type Environment } from "./frame.ts";
import { deferredCall } from "./saved-calls.ts";
import { AREA, Area, stringRoutine } from "./values/builder.ts";

/** Any further value of a deferred call is unreadable. */
const MAX_KEPT = 8;

/** Under --coalesce-hits the program may be replaced while a call waits, so a value is found by its id and not its place. */
const keptValue = struct({ id: u64, tag: u64, text: bytes(STRING_WIDTH) });
const { id: ID, tag: TAG, text: TEXT } = keptValue.offsets;
const places = Array.from({ length: MAX_KEPT }, (_, i) => deferredCall.size + i * keptValue.size);

/** The values follow the call. A map that an earlier release pinned has no room for them. */
export const DEFERRED_CALL_WITH_VALUES = deferredCall.size + MAX_KEPT * keptValue.size;

const hasRoom = (calls: BpfMap | undefined): boolean => calls?.info(mapInfo).value_size === DEFERRED_CALL_WITH_VALUES;

/** Code that reads a value, and where in the scratch area it and its tag will be. */
export type ValueReader = () => [{ offset: number; width: number; tag: number }, Listing];

/** FNV-1a. */
const idOf = (term: Term<Field>): bigint =>
  Buffer.from(fingerprint(term)).reduce(
    (hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n),
    0xcbf29ce484222325n,
  );

class KeptValues {
  private readonly readers = new Map<Term<Field>, ValueReader>();
  /** The map in which the program at the exit finds its calls. */
  calls: BpfMap | undefined;

  /** At the entry: has the value kept if the call is deferred. The strings that a glob would need are not at hand then. */
  want(term: Term<Field>, reader: ValueReader): void {
    if (!subterms(term).some(({ op }) => op === "match")) this.readers.set(term, reader);
  }

  /** At the entry, once the call is saved in `calls`. */
  keep(calls: BpfMap, { scratch }: Environment): Listing {
    if (!hasRoom(calls)) return false;
    const distinct = [...new Map([...this.readers].map(([term, reader]) => [idOf(term), reader]))];
    const saved = load(8, "r2", FRAME, Slot.savedCall);
    return places.map((place, i) => {
      const [id, reader] = distinct[i] ?? [];
      if (id === undefined || !reader) return [saved, store(8, "r2", place + ID, 0)];
      const [{ offset, width, tag }, read] = scratch.scoped(reader);
      return [
        [read, saved, loadConstant("r1", id), store(8, "r2", place + ID, "r1")],
        [
          load(1, "r1", SCRATCH, tag),
          store(1, "r2", place + TAG, "r1"),
          copy(["r2", place + TEXT], [SCRATCH, offset], width),
        ],
      ];
    });
  }

  /** At the exit: fills the string area at that offset with what was kept. */
  restore(term: Term<Field>, area: number): Listing {
    const routine = stringRoutine("kept", (unreadable) => {
      const found = new Label();
      const search = places.map((place) => [
        pointTo("r4", "r2", place),
        load(8, "r1", "r4", ID),
        jumpIf("r1", "==", "r3", found),
      ]);
      return [
        [hasRoom(this.calls) && search, mov("r1", 0), store(8, AREA, Area.text, "r1"), jump(unreadable)],
        [
          found,
          load(1, "r1", "r4", TAG),
          store(1, AREA, Area.tag, "r1"),
          copy([AREA, Area.text], ["r4", TEXT], STRING_WIDTH),
        ],
      ];
    });
    return [
      pointTo("r1", SCRATCH, area),
      load(8, "r2", FRAME, Slot.savedCall),
      loadConstant("r3", idOf(term)),
      routine,
    ];
  }
}

const byProgram = new WeakMap<Environment, KeptValues>();

export function keptValuesOf(environment: Environment): KeptValues {
  const kept = byProgram.get(environment) ?? new KeptValues();
  byProgram.set(environment, kept);
  return kept;
}
