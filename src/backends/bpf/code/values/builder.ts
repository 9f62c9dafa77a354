/**
 * What the routines that build strings share. Each is given an area in r1, and leaves its string and tag there. The area
 * is too large for the stack, so the verifier does not follow what is in it, and the many ways through a routine are one
 * way again when it returns. For the same reason, what changes in a loop is kept in the area and not in a register.
 */
import {
  add,
  and,
  call,
  callRoutine,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mayJump,
  mov,
  mul,
  or,
  rsh,
  store,
  sub,
  xor,
  type Instruction,
  type Listing,
  type Register,
} from "../../../../abi/bpf-instructions.ts";
import { bytes, struct, u64 } from "../../../../abi/layout.ts";
import { MAX_STRING_BYTES } from "../../../../common/text.ts";
import type { Memory } from "../../../../query/expression/typed.ts";
import { STRING_WIDTH, Tag, WORD } from "../../maps/rows.ts";
import { pointTo, zero } from "../frame.ts";
import { hasOpenLoops } from "../../kernel.ts";

/** A string may begin this far into the draft. */
export const DRAFT_END = 3 * STRING_WIDTH;

const result = { text: bytes(STRING_WIDTH), tag: u64 };
export const RESULT_SIZE = struct(result).size;
export const stringArea = struct({
  ...result,
  ...{ rounds: u64, position: u64, mark: u64, address: bytes(3 * WORD) },
  draft: bytes(DRAFT_END + STRING_WIDTH + WORD),
});
export const Area = stringArea.offsets;

export const AREA = "r9";
/** Where the next byte goes, in a routine that writes its draft from the beginning. */
export const CURSOR = "r6";

const leave: Listing = [mov("r0", 0), exit()];

type RoutineCode = (unreadable: Label) => Listing;

function routineBody(generate: RoutineCode): Listing {
  const [unreadable, noArea] = [new Label(), new Label()];
  return [
    [jumpIf("r1", "==", 0, noArea), mov(AREA, "r1"), generate(unreadable), leave],
    [unreadable, store(1, AREA, Area.tag, Tag.UNREADABLE), noArea, leave],
  ];
}

/** The call of a routine, which may go to `unreadable`. Its arguments are from r2 on. */
export const stringRoutine = (name: string, generate: RoutineCode): Instruction =>
  callRoutine(name, () => routineBody(generate));

/** The same for one that is long to verify, and whose arguments are that many numbers which the verifier knows as no pointers. */
export const globalRoutine = (name: string, numbers: number, generate: RoutineCode): Instruction =>
  callRoutine(name, () => routineBody(generate), { memoryBytes: stringArea.size, numbers });

/** Ends a routine with the result of another. */
export const endWith = (routine: Instruction): Listing => [mov("r1", AREA), routine, exit()];

/** Ends a routine with the r3 bytes of the draft that begin r2 bytes into it. */
export const endWithDraft = (): Listing =>
  endWith(
    globalRoutine("draft", 2, (unreadable) => {
      const [fits, done] = [new Label(), new Label()];
      const words = Array.from({ length: STRING_WIDTH / WORD }, (_, word) => word * WORD);
      return [
        [store(1, AREA, Area.tag, Tag.STRING), jumpIf("r3", "<=", MAX_STRING_BYTES, fits)],
        [store(1, AREA, Area.tag, Tag.CUT_STRING), mov("r3", MAX_STRING_BYTES), fits],
        [jumpIf("r2", ">", DRAFT_END, unreadable), add("r2", AREA), zero(AREA, Area.text, STRING_WIDTH)],
        [mov("r4", "r2"), add("r4", "r3"), store(8, "r4", Area.draft, 0)],
        words.map((at) => [
          jumpIf("r3", "<=", at, done),
          [load(8, "r1", "r2", Area.draft + at), store(8, AREA, Area.text + at, "r1")],
        ]),
        done,
      ];
    }),
  );

/** Stores ASCII text, and up to seven bytes beyond it. */
export function storeText(base: Register, offset: number, text: string): Listing {
  const words = new BigUint64Array(Math.ceil(text.length / WORD));
  Buffer.from(words.buffer).write(text, "latin1");
  return [...words].map((word, i) => [loadConstant("r1", word), store(8, base, offset + i * WORD, "r1")]);
}

export const beginDraft: Listing = pointTo(CURSOR, AREA, Area.draft);
export const writeText = (text: string): Listing => [storeText(CURSOR, 0, text), add(CURSOR, text.length)];
export const endAtCursor = (): Listing => [
  [pointTo("r1", AREA, Area.draft), mov("r3", CURSOR), sub("r3", "r1"), mov("r2", 0)],
  endWithDraft(),
];

/** Ends a routine with the word for the number in r0. Any other number falls through. */
export function endWithWordFor(words: Record<string, number>): Listing {
  const [chosen, other] = [new Label(), new Label()];
  const tests = Object.entries(words).map(([word, number]) => {
    const next = new Label();
    return [
      jumpIf("r0", "!=", number, next),
      storeText(AREA, Area.draft, word),
      mov("r3", word.length),
      jump(chosen),
      next,
    ];
  });
  return [tests, jump(other), chosen, mov("r2", 0), endWithDraft(), other];
}

export const endWithWord = (word: string): Listing => [beginDraft, writeText(word), endAtCursor()];

/**
 * Ends a routine with the first r2 bytes of the draft, with the character in r3 for each NUL. NULs at the end are left
 * out, unless there are too many bytes for the end to be seen.
 */
export const endWithJoined = (): Listing =>
  endWith(
    globalRoutine("joined", 2, (unreadable) => {
      const [trimmed, word] = [new Label(), new Label()];
      const trim = loop(STRING_WIDTH + 1);
      return [
        [store(8, AREA, Area.position, "r2"), mov("r7", "r3"), trim.begin(unreadable)],
        [load(8, "r2", AREA, Area.position), sub("r2", 1), jumpIf("r2", ">=", STRING_WIDTH, trimmed)],
        [mov("r1", AREA), add("r1", "r2"), load(1, "r1", "r1", Area.draft), jumpIf("r1", "!=", 0, trimmed)],
        [store(8, AREA, Area.position, "r2"), trim.again, trimmed],
        [loadConstant("r5", 0x7f7f7f7f7f7f7f7fn), load(8, "r3", AREA, Area.position), mov("r4", 0), word],
        // This leaves a 1 in each byte that was 0, and nothing in the others.
        [mov("r2", AREA), add("r2", "r4"), load(8, "r1", "r2", Area.draft), mov("r0", "r1")],
        [and("r0", "r5"), add("r0", "r5"), or("r0", "r1"), or("r0", "r5"), xor("r0", -1), rsh("r0", 7)],
        [mul("r0", "r7"), or("r0", "r1"), store(8, "r2", Area.draft, "r0")],
        [add("r4", WORD), jumpIf("r4", "<", STRING_WIDTH, word), mov("r2", 0), endWithDraft()],
      ];
    }),
  );

/** Copies the string at `address` over zeros in the area, without reading past `size` bytes, which must be above 0. */
export function readAtMost(
  memory: Memory,
  { to, address, size }: { to: number; address: Register; size: Register },
  unreadable: Label,
): Listing {
  const done = new Label();
  const operands = [pointTo("r1", AREA, to), mov("r2", size), mov("r3", address)];
  return [
    [operands, call(`probe_read_${memory}_str`), jumpIf("r0", "s<", 0, unreadable), jumpIf("r0", "<", size, done)],
    // The helper has put a NUL in place of the last byte.
    [operands, call(`probe_read_${memory}`), jumpIf("r0", "!=", 0, unreadable), done],
  ];
}

export interface Loop {
  /** Goes to `exhausted` after the last round. */
  begin(exhausted: Label): Listing;
  again: Listing;
}

/** A loop that counts its rounds in r8. The verifier follows each of them. */
export function countedLoop(rounds: number): Loop {
  const head = new Label();
  return {
    begin: (exhausted) => [mov("r8", 0), head, add("r8", 1), jumpIf("r8", ">", rounds, exhausted)],
    again: jump(head),
  };
}

/** A loop in a routine with an area. It counts in r8, and on an older kernel may be given fewer rounds. */
export function loop(rounds: number, followedRounds = rounds): Loop {
  const head = new Label();
  const [reset, count] = [store(8, AREA, Area.rounds, 0), load(8, "r8", AREA, Area.rounds)];
  if (hasOpenLoops()) {
    const begin = (exhausted: Label): Listing => [
      [reset, head, mayJump(exhausted), count, add("r8", 1), store(8, AREA, Area.rounds, "r8")],
      jumpIf("r8", ">", rounds, exhausted),
    ];
    return { begin, again: jump(head) };
  }
  const counted = countedLoop(followedRounds);
  // This first way out is never taken. The verifier tries it before the rounds, and so need not hold all their branches
  // open while it follows the rest of the program.
  const begin = (exhausted: Label): Listing => [
    [reset, count, jumpIf("r8", "==", 0, head), jump(exhausted)],
    [head, counted.begin(exhausted)],
  ];
  return { ...counted, begin };
}
