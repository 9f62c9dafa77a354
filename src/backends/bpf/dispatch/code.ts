/**
 * The programs of a dispatcher. Only its head is linked. If anyone wants the call, the head jumps to the first pack,
 * and each pack to the next, for as long as a later one wants it.
 */
import {
  add,
  and,
  call,
  callRoutine,
  exit,
  jumpIf,
  Label,
  load,
  loadMap,
  loadMapValue,
  lsh,
  mov,
  rsh,
  verbatim,
  type Listing,
  type Register,
} from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { begin, CONTEXT, type Environment } from "../code/frame.ts";
import { selectCall, SELECTORS } from "../code/syscall-frame.ts";
import type { TypedTracepoint } from "../kernel.ts";
import type { Member } from "./member.ts";

/** The kernel allows a hit about that many jumps from one program to another. */
export const MAX_PACKS = 32;

export interface DispatcherMaps {
  /** For each selector, 32 bits that say which packs want it. */
  table: BpfMap;
  packs: BpfMap;
}

export const isOnCalls = (tracepoint: string): boolean => tracepoint === "sys_enter" || tracepoint === "sys_exit";

const WANTING_MEMBERS = "r8";
const PLACE_IN_TABLES = "r9";

/** Outside system calls the only selector is 0. The mask tells the verifier its range, by whichever way it came. */
const findPlace = (hook: TypedTracepoint, { kernel }: Environment, place: Register): Listing => [
  [begin, isOnCalls(hook) ? selectCall(hook === "sys_enter" ? "enter" : "exit", kernel, false) : mov("r1", 0)],
  [mov(place, "r1"), and(place, SELECTORS - 1), lsh(place, 2)],
];

const loadEntry = (to: Register, table: BpfMap, place: Register): Listing => [
  [loadMapValue(to, table), add(to, place)],
  load(4, to, to, 0),
];

/** Ends the program, in pack `next` if that or a later one wants the call. */
function passOn({ table, packs }: DispatcherMaps, next: number, place: Register): Listing {
  const done = new Label();
  return [
    next < MAX_PACKS && [
      [loadEntry("r0", table, place), next > 0 && rsh("r0", next), jumpIf("r0", "==", 0, done)],
      [mov("r1", CONTEXT), loadMap("r2", packs), mov("r3", next), call("tail_call")],
    ],
    [done, mov("r0", 0), exit()],
  ];
}

export const headCode = (hook: TypedTracepoint, maps: DispatcherMaps, environment: Environment): Listing => [
  findPlace(hook, environment, "r4"),
  passOn(maps, 0, "r4"),
];

/** Each member is a routine, so that the verifier forgets what it did before it comes to the next. */
export function packCode(
  hook: TypedTracepoint,
  maps: DispatcherMaps,
  pack: number,
  members: readonly Member[],
  environment: Environment,
): Listing {
  const wanting = new Uint32Array(SELECTORS);
  members.forEach(({ selectors }, i) => selectors.forEach((at) => (wanting[at] = (wanting[at] ?? 0) | (1 << i))));
  const done = new Label();
  return [
    findPlace(hook, environment, PLACE_IN_TABLES),
    loadEntry(WANTING_MEMBERS, environment.constants(Buffer.from(wanting.buffer)), PLACE_IN_TABLES),
    jumpIf(WANTING_MEMBERS, "==", 0, done),
    members.map(({ guard, body }, i) => {
      const next = new Label();
      return [
        [mov("r0", WANTING_MEMBERS), and("r0", 1 << i), jumpIf("r0", "==", 0, next)],
        [verbatim(guard), jumpIf("r0", "==", 0, next)],
        [mov("r1", CONTEXT), callRoutine(`member ${i}`, () => verbatim(body)), next],
      ];
    }),
    [done, passOn(maps, pack + 1, PLACE_IN_TABLES)],
  ];
}
