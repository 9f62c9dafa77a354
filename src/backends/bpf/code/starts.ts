/**
 * Code that keeps starts and hands them to their ends. An end uses its start up even when it does not count, so that no
 * later hit is paired with a start that is not its own.
 */
import {
  call,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadMap,
  mov,
  store,
  sub,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { Tag, WORD } from "../maps/rows.ts";
import type { StartTable } from "../maps/start-table.ts";
import type { Hook } from "../probes/hook.ts";
import type { Pairing } from "../probes/start-record.ts";
import { FOUND_TAG, RECORD } from "../probes/start-record.ts";
import type { ExpressionCode } from "./expression.ts";
import { begin, CONTEXT, copy, FRAME, LABEL, pointTo, SCRATCH, Slot, TASK, taskValue, zero } from "./frame.ts";
import type { Environment } from "./frame.ts";
import { keyOfFrame, keyOfMatch, writeRecord, type StartKey } from "./start-values.ts";

/** In place of a record's time. */
const [NO_START, OUT_OF_SCOPE] = [0, -1];

/** A start's program counts into no bank, so that slot says whether the start is in scope. */
const IS_IN_SCOPE = Slot.bank;

export const noteScope = (isInside: boolean): Listing => store(8, FRAME, IS_IN_SCOPE, Number(isInside));

export const jumpIfUnpaired = (unpaired: Label): Listing => [
  load(1, "r0", SCRATCH, FOUND_TAG),
  jumpIf("r0", "==", Tag.UNREADABLE, unpaired),
];

const withKey = (map: BpfMap, key: StartKey): Listing => [loadMap("r1", map), pointTo("r2", key.base, key.offset)];

export class StartCode {
  constructor(
    readonly pairing: Pairing,
    private readonly table: StartTable,
    private readonly hook: Hook,
    private readonly control: ControlMap,
    private readonly environment: Environment,
  ) {}

  private keyOf(code: ExpressionCode, unknown: Label): StartKey {
    const { pairing, hook, environment } = this;
    return pairing.by === "frame" ? keyOfFrame(hook, environment, unknown) : keyOfMatch(pairing, code, unknown);
  }

  private get maps(): BpfMap[] {
    const { main, spare } = this.table;
    return spare ? [main, spare] : [main];
  }

  /** Forgets the start of this thread or frame, if it has one. */
  discard(): Listing {
    const done = new Label();
    if (this.pairing.by === "thread") {
      return [
        mov("r2", TASK),
        taskValue(this.table.main),
        jumpIf("r0", "==", 0, done),
        store(8, "r0", 0, NO_START),
        done,
      ];
    }
    const key = keyOfFrame(this.hook, this.environment, done);
    return [key.code, this.maps.map((map) => [withKey(map, key), call("map_delete_elem")]), done];
  }

  /** At a start. The clock is read last, so that a duration has little of this program in it. */
  keep(code: ExpressionCode): Listing {
    const { pairing, control } = this;
    const { main, spare } = this.table;
    const { size } = pairing.record;
    const record = this.environment.scratch.allocate(size);
    const values = writeRecord(pairing, record, code);
    const [full, done] = [new Label(), new Label()];
    if (!spare) {
      return [
        [values, mov("r2", TASK), taskValue(main, true), jumpIf("r0", "==", 0, full), mov(LABEL, "r0")],
        copy([LABEL, WORD], [SCRATCH, record + WORD], size - WORD),
        [call("ktime_get_ns"), store(8, LABEL, 0, "r0"), jump(done)],
        [full, control.count("startsDropped"), done],
      ];
    }
    const [outside, unknown] = [new Label(), new Label()];
    const key = this.keyOf(code, unknown);
    const put = (map: BpfMap): Listing => [
      [withKey(map, key), pointTo("r3", SCRATCH, record), mov("r4", 0)],
      call("map_update_elem"),
    ];
    const remove = (map: BpfMap): Listing => [withKey(map, key), call("map_delete_elem")];
    return [
      [values, key.code],
      pairing.by === "match" && [load(8, "r0", FRAME, IS_IN_SCOPE), jumpIf("r0", "==", 0, outside)],
      [remove(spare), call("ktime_get_ns"), store(8, SCRATCH, record, "r0"), put(main), jumpIf("r0", "==", 0, done)],
      [control.count("startsDropped"), jump(full)],
      [outside, mov("r0", OUT_OF_SCOPE), store(8, SCRATCH, record, "r0")],
      // A start with no key is not kept, and its end is counted as unpaired or unreadable.
      [full, remove(main), put(spare), unknown, done],
    ];
  }

  /**
   * At an end, before anything else has room in the scratch area: moves the start's record there. With no start, each of
   * its values is unreadable and `ifNone` runs. `matching` has the terms of the key.
   */
  take(matching: ExpressionCode, to: Record<"outside" | "unreadable", Label>, ifNone: Listing): Listing {
    const { pairing, environment } = this;
    const { size, values } = pairing.record;
    if (environment.scratch.allocate(RECORD + size) !== 0) throw new Error("a start's record has lost its place");
    const [found, none, timed, done] = [new Label(), new Label(), new Label(), new Label()];
    const copyRecord = copy([SCRATCH, RECORD], ["r0", 0], size);
    const fromThread = (): Listing => [
      [mov("r2", TASK), taskValue(this.table.main), jumpIf("r0", "==", 0, none)],
      [copyRecord, store(8, "r0", 0, NO_START)],
    ];
    const fromKey = (): Listing => {
      const strings = matching.readStrings(undefined);
      const key = this.keyOf(matching, to.unreadable);
      const lookUps = this.maps.map((map) => {
        const next = new Label();
        return [
          [withKey(map, key), call("map_lookup_elem"), jumpIf("r0", "==", 0, next), copyRecord],
          // Of two ends that find one start at once, only one removes it.
          [withKey(map, key), call("map_delete_elem"), jumpIf("r0", "==", 0, found), next],
        ];
      });
      return [strings, key.code, lookUps, jump(none)];
    };
    const tags = [FOUND_TAG, ...values.map(({ tag }) => RECORD + tag)];
    return [
      pairing.by === "thread" ? fromThread() : environment.scratch.scoped(fromKey),
      [found, load(8, "r0", SCRATCH, RECORD), jumpIf("r0", "==", NO_START, none)],
      pairing.by === "match" && jumpIf("r0", "==", OUT_OF_SCOPE, to.outside),
      // The clock may step back by some nanoseconds while the kernel adjusts it.
      [call("ktime_get_ns"), load(8, "r1", SCRATCH, RECORD), sub("r0", "r1"), jumpIf("r0", "s>=", 0, timed)],
      [mov("r0", 0), timed, store(8, SCRATCH, RECORD, "r0"), zero(SCRATCH, FOUND_TAG, WORD), jump(done)],
      [none, zero(SCRATCH, FOUND_TAG, RECORD + size), tags.map((tag) => store(1, SCRATCH, tag, Tag.UNREADABLE))],
      [ifNone, done],
    ];
  }
}

/** For sched_process_fork. The call that makes a thread returns in that thread too, so it gets a copy of the start. */
export function inheritStart({ main }: StartTable): Listing {
  const done = new Label();
  return [
    [begin, mov("r2", TASK), taskValue(main), jumpIf("r0", "==", 0, done)],
    [load(8, LABEL, "r0", 0), jumpIf(LABEL, "==", NO_START, done)],
    [load(8, "r2", CONTEXT, WORD), taskValue(main, true), jumpIf("r0", "==", 0, done), store(8, "r0", 0, LABEL)],
    [done, mov("r0", 0), exit()],
  ];
}
