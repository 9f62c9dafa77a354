/** Code that gives the area's frames an id. It compares every frame, so two stacks never share one. */
import {
  add,
  and,
  compareAndExchange,
  exchange,
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  mul,
  rsh,
  store,
  sub,
  xor,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { copy, FRAME, lookUpIndex } from "../code/frame.ts";
import { WORD } from "../maps/rows.ts";
import { answer, AREA, Area, get, inArea, MAX_WORDS, put, SCATTER } from "./area.ts";
import { chunk, CHUNK_FRAMES, ChunkState, StackId, type StackMaps } from "./maps.ts";

/** How many slots are tried for a chunk, from the one that its hash gives. */
const MAX_PROBES = 24;
const PROBES_SLOT = -16;

const eachFrame = (generate: (at: number) => Listing): Listing =>
  Array.from({ length: CHUNK_FRAMES }, (_, i) => generate(i * WORD));

/** A chunk's first word holds both its `outer` and its `state`. */
const header = (register: "r1" | "r8", state: number): Listing => loadConstant(register, BigInt(state) << 32n);

/**
 * Finds or adds the chunk of the outermost frames that are left, and leaves its id in `outer`. Answers 0 if there is no
 * room. A slot that another CPU is still writing is passed over, so one stack may get two ids, which names make one again.
 */
function keepChunk({ chunks, slots }: StackMaps): Listing {
  const [probe, next, isFree, found, full] = [new Label(), new Label(), new Label(), new Label(), new Label()];
  const [first, frames] = [Area.frames - CHUNK_FRAMES * WORD, chunk.offsets.frames];
  const mix = (at: number): Listing => [
    [load(8, "r1", "r6", first + at), xor("r7", "r1"), mul("r7", "r2")],
    [mov("r1", "r7"), rsh("r1", 32), xor("r7", "r1")],
  ];
  const compare = (at: number): Listing => [
    [load(8, "r1", "r6", first + at), load(8, "r2", "r0", frames + at)],
    jumpIf("r1", "!=", "r2", next),
  ];
  return [
    [get("r6", "count"), jumpIf("r6", ">", MAX_WORDS, full), mul("r6", WORD), add("r6", AREA)],
    [get("r7", "outer"), header("r8", ChunkState.READY), add("r8", "r7"), loadConstant("r2", SCATTER), eachFrame(mix)],
    [mov("r0", 0), probe, store(8, FRAME, PROBES_SLOT, "r0"), and("r7", slots - 1), mov("r0", "r7"), add("r7", 1)],
    [lookUpIndex(chunks), jumpIf("r0", "==", 0, full), load(8, "r1", "r0", 0), jumpIf("r1", "==", 0, isFree)],
    [jumpIf("r1", "!=", "r8", next), eachFrame(compare), jump(found)],
    [isFree, mov("r3", "r0"), mov("r0", 0), header("r1", ChunkState.CLAIMED), compareAndExchange("r3", 0, "r1")],
    [jumpIf("r0", "!=", 0, next), copy(["r3", frames], ["r6", first], CHUNK_FRAMES * WORD), exchange("r3", 0, "r8")],
    [found, put("outer", "r7"), answer(1)],
    [next, load(8, "r0", FRAME, PROBES_SLOT), add("r0", 1), jumpIf("r0", "<", MAX_PROBES, probe), full, answer(0)],
  ];
}

/** Answers with the id. */
export const keepStack = (maps: StackMaps): Listing =>
  inArea("keep stack", 0, () => {
    const [next, done, full] = [new Label(), new Label(), new Label()];
    return [
      [put("outer", StackId.EMPTY), mov("r6", 0), next, get("r7", "count"), jumpIf("r7", "s<=", 0, done)],
      [inArea("keep chunk", 0, () => keepChunk(maps)), jumpIf("r0", "==", 0, full)],
      [sub("r7", CHUNK_FRAMES), put("count", "r7"), add("r6", CHUNK_FRAMES), jumpIf("r6", "<", MAX_WORDS, next)],
      [done, get("r0", "outer"), answer("r0"), full, answer(StackId.NO_ROOM)],
    ];
  });
