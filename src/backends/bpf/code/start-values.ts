/** Code that writes the key under which a start is kept, and the values that are kept of it. */
import {
  add,
  call,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  lsh,
  mov,
  store,
  sub,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import { struct, u32, u64 } from "../../../abi/layout.ts";
import { isInteger, type Term } from "../../../query/expression/typed.ts";
import { isThreadMatch } from "../../../query/pairing.ts";
import { Tag, WORD } from "../maps/rows.ts";
import type { Field, Hook } from "../probes/hook.ts";
import type { Pairing } from "../probes/start-record.ts";
import type { ExpressionCode } from "./expression.ts";
import { CONTEXT, copy, FRAME, narrow, SCRATCH, Slot, TASK, zero, type Environment } from "./frame.ts";
import { loadSiteWord, placeInGoroutine } from "./returns.ts";

export interface StartKey {
  base: Register;
  offset: number;
  /** Writes the key. */
  code: Listing;
}

/** A process is told from a later one with its number by when it began. In the kernel, `process` is the thread. */
const frameKey = struct({ function: u32, process: u32, began: u64, stack: u64, goroutine: u64 });
const IN_GOROUTINE = 1n << 32n;

export const keySizeOf = ({ by, keyWidths }: Pairing): number =>
  by === "frame" ? frameKey.size : keyWidths.reduce((sum, width) => sum + width, 0);

/** The key of the call that is entered or left. Its return finds the stack as its entry did, in any thread and at any depth. */
export function keyOfFrame(hook: Hook, environment: Environment, unknown: Label): StartKey {
  if (!("sites" in hook)) throw new Error("only a function has a frame");
  const { registers, offsets } = environment.kernel;
  // A probe on a function has no system call's arguments, so their slots are free.
  const at = (member: keyof typeof frameKey.offsets): number => Slot.arguments + frameKey.offsets[member];
  const isUser = hook.kind === "uprobe";
  const words = hook.sites.map((site, i) =>
    "entry" in site && site.entry
      ? BigInt(site.entry.offset) | (site.entry.inGoroutine ? IN_GOROUTINE : 0n)
      : isUser
        ? 0n
        : BigInt(i),
  );
  // The kernel's return probe fires once an x86 has taken the return address off the stack.
  const popped = !hook.returns || process.arch !== "x64" ? 0 : isUser && hook.sites[0]?.is32Bit ? 4 : 8;
  const done = new Label();
  const code = [
    zero(FRAME, Slot.arguments, frameKey.size),
    [load(8, "r0", CONTEXT, registers.offsets.rsp ?? registers.offsets.sp ?? 0), sub("r0", popped)],
    store(8, FRAME, at("stack"), "r0"),
    isUser
      ? [
          [load(8, "r1", TASK, offsets["task_struct.group_leader"]), load(4, "r0", TASK, offsets["task_struct.tgid"])],
          [load(8, "r1", "r1", offsets["task_struct.start_boottime"]), store(8, FRAME, at("began"), "r1")],
        ]
      : call("get_current_pid_tgid"),
    store(4, FRAME, at("process"), "r0"),
    [loadSiteWord(words, environment, unknown), store(4, FRAME, at("function"), "r0")],
    words.some((word) => word >= IN_GOROUTINE) && [
      [loadConstant("r1", IN_GOROUTINE), jumpIf("r0", "<", "r1", done)],
      placeInGoroutine({ stack: at("stack"), goroutine: at("goroutine") }, environment),
    ],
    done,
  ];
  return { base: FRAME, offset: Slot.arguments, code };
}

/** The idle threads all have the id 0, and so have all that hitctl's PID namespace does not see. This tells them apart. */
function loadThread(): Listing {
  const done = new Label();
  return [
    [call("get_current_pid_tgid"), narrow("r0", { bits: 32, signed: false }), jumpIf("r0", "!=", 0, done)],
    [call("get_smp_processor_id"), add("r0", 1), lsh("r0", 32), done],
  ];
}

/** Writes a value over zeros in the scratch area, and leaves its `Tag` in r0. */
function writeValue(
  term: Term<Field>,
  { offset, width }: { offset: number; width: number },
  code: ExpressionCode,
): Listing {
  if (isInteger(term)) {
    const [unreadable, done] = [new Label(), new Label()];
    return [
      [code.integer(term, unreadable), store(8, SCRATCH, offset, "r0"), mov("r0", Tag.UNSIGNED), jump(done)],
      [unreadable, mov("r0", Tag.UNREADABLE), done],
    ];
  }
  if (term.op === "text") {
    const words = new BigUint64Array(width / WORD);
    Buffer.from(words.buffer).write(term.value, 0, width - 1);
    const stores = [...words].map((word, i) => [loadConstant("r0", word), store(8, SCRATCH, offset + i * WORD, "r0")]);
    return [stores, mov("r0", Buffer.byteLength(term.value) < width ? Tag.STRING : Tag.CUT_STRING)];
  }
  const string = code.string(term);
  return [
    copy([SCRATCH, offset], [SCRATCH, string.offset], Math.min(width, string.width)),
    string.tag === undefined ? mov("r0", Tag.STRING) : load(1, "r0", SCRATCH, string.tag),
  ];
}

/** The key of the values of `--match`. A string that was cut is `unknown`, as it could be equal to any that begins so. */
export function keyOfMatch(pairing: Pairing, code: ExpressionCode, unknown: Label): StartKey {
  const size = keySizeOf(pairing);
  const first = code.environment.scratch.allocate(size);
  let next = first;
  const values = (pairing.since?.match ?? []).map((match, i) => {
    const place = { offset: next, width: pairing.keyWidths[i] ?? 0 };
    next += place.width;
    if (isThreadMatch(match)) return [loadThread(), store(8, SCRATCH, place.offset, "r0")];
    const value = writeValue(code.group.match?.[i] as Term<Field>, place, code);
    return [value, [Tag.CUT_STRING, Tag.UNREADABLE].map((tag) => jumpIf("r0", "==", tag, unknown))];
  });
  return { base: SCRATCH, offset: first, code: [zero(SCRATCH, first, size), values] };
}

/** Writes all of a start's record but its time, at that offset in the scratch area. */
export function writeRecord({ record, keyWidths }: Pairing, at: number, code: ExpressionCode): Listing {
  const terms = code.group.match?.slice(keyWidths.length) ?? [];
  return [
    zero(SCRATCH, at + WORD, record.size - WORD),
    record.values.map(({ offset, width, tag }, i) => {
      const term = terms[i];
      const value = term ? writeValue(term, { offset: at + offset, width }, code) : mov("r0", Tag.UNREADABLE);
      return [value, store(1, SCRATCH, at + tag, "r0")];
    }),
  ];
}
