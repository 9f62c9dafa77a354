import {
  add,
  and,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  loadMapValue,
  lsh,
  mov,
  or,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { GlobPart } from "../../../query/glob.ts";
import { Tag, WORD } from "../maps/rows.ts";
import { SCRATCH, type Environment } from "./frame.ts";
import type { StringBuffer } from "./string-buffer.ts";

/** Where a condition goes on. It never falls through. */
export interface Outcomes {
  yes: Label;
  no: Label;
  unknown: Label;
}

/** The states of the automaton are the bits of one register. */
const MAX_PARTS_AFTER_STAR = 63;

/** Compares the string's first bytes, a word at a time. */
function matchStart(parts: readonly GlobPart[], { base = SCRATCH, offset }: StringBuffer, no: Label): Listing {
  const code: Listing[] = [];
  for (let start = 0; start < parts.length; start += WORD) {
    let [expected, mask] = [0n, 0n];
    parts.slice(start, start + WORD).forEach((part, i) => {
      if (typeof part === "number") {
        expected |= BigInt(part) << BigInt(8 * i);
        mask |= 0xffn << BigInt(8 * i);
      } else {
        code.push(load(1, "r1", base, offset + start + i), jumpIf("r1", "==", 0, no));
      }
    });
    code.push(load(8, "r1", base, offset + start), loadConstant("r2", mask), and("r1", "r2"));
    code.push(loadConstant("r2", expected), jumpIf("r1", "!=", "r2", no));
  }
  return code;
}

/**
 * Runs a shift-and automaton from byte `from` to the string's end, and leaves r0 non-zero if it matched. Bit N of the
 * state says that N parts other than stars have matched. There is no backtracking for the verifier to explore.
 */
function matchRest(parts: readonly GlobPart[], buffer: StringBuffer, from: number, environment: Environment): Listing {
  const advances = new BigUint64Array(256);
  let [last, stays] = [1n, 0n];
  for (const part of parts) {
    if (part === "*") {
      stays |= last;
      continue;
    }
    last <<= 1n;
    for (const byte of part === "?" ? advances.keys() : [part]) advances[byte] = (advances[byte] ?? 0n) | last;
  }
  if (last > 1n << BigInt(MAX_PARTS_AFTER_STAR)) {
    const message = `a glob may have at most ${MAX_PARTS_AFTER_STAR} bytes after its first *`;
    throw new HitctlError("LIMIT_EXCEEDED", message, { hint: "shorten it with another *" });
  }
  const [next, ended] = [new Label(), new Label()];
  return [
    mov("r0", 1),
    mov("r3", from),
    loadMapValue("r4", environment.constants(Buffer.from(advances.buffer))),
    loadConstant("r5", stays),
    next,
    [
      mov("r1", buffer.base ?? SCRATCH),
      add("r1", "r3"),
      load(1, "r1", "r1", buffer.offset),
      jumpIf("r1", "==", 0, ended),
    ],
    [lsh("r1", 3), mov("r2", "r4"), add("r2", "r1"), load(8, "r2", "r2", 0)],
    [mov("r1", "r0"), lsh("r1", 1), and("r1", "r2"), and("r0", "r5"), or("r0", "r1")],
    add("r3", 1),
    jumpIf("r3", "<", buffer.width, next),
    ended,
    loadConstant("r1", last),
    and("r0", "r1"),
  ];
}

/** Agrees with `match` in the model's evaluator, on cut strings too. */
export function matchGlob(glob: GlobPart[], buffer: StringBuffer, to: Outcomes, environment: Environment): Listing {
  const ifTag = (tag: number, target: Label): Listing =>
    buffer.tag !== undefined && [load(1, "r1", SCRATCH, buffer.tag), jumpIf("r1", "==", tag, target)];
  const star = glob.indexOf("*");
  const head = star < 0 ? glob : glob.slice(0, star);
  const longest = buffer.width - 1;

  function decide(): Listing {
    if (head.length > longest) {
      return [matchStart(head.slice(0, longest), buffer, to.no), ifTag(Tag.CUT_STRING, to.unknown), jump(to.no)];
    }
    if (star < 0) return [matchStart([...head, 0], buffer, to.no), ifTag(Tag.CUT_STRING, to.no), jump(to.yes)];
    if (star === glob.length - 1) return [matchStart(head, buffer, to.no), jump(to.yes)];
    return [
      matchStart(head, buffer, to.no),
      matchRest(glob.slice(star), buffer, star, environment),
      glob.at(-1) !== "*" && ifTag(Tag.CUT_STRING, to.unknown),
      jumpIf("r0", "!=", 0, to.yes),
      ifTag(Tag.CUT_STRING, to.unknown),
      jump(to.no),
    ];
  }

  return [ifTag(Tag.UNREADABLE, to.unknown), decide()];
}
