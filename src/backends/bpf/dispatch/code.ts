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

/**
 * Leaves in r0 the 32 bits that `table` has for this hit. Outside system calls those are its first. The selector is not
 * kept, or older verifiers would go through each member once for each way of finding it.
 */
const lookUp = (table: BpfMap, hook: TypedTracepoint, { kernel }: Environment): Listing => [
  isOnCalls(hook) ? selectCall(hook === "sys_enter" ? "enter" : "exit", kernel, false) : mov("r1", 0),
  [lsh("r1", 2), loadMapValue("r0", table), add("r0", "r1"), load(4, "r0", "r0", 0)],
];

/** Ends the program, in pack `next` if that or a later one wants the hit. */
function passOn(hook: TypedTracepoint, maps: DispatcherMaps, next: number, environment: Environment): Listing {
  const done = new Label();
  return [
    next < MAX_PACKS && [
      [lookUp(maps.table, hook, environment), next > 0 && rsh("r0", next), jumpIf("r0", "==", 0, done)],
      [mov("r1", CONTEXT), loadMap("r2", maps.packs), mov("r3", next), call("tail_call")],
    ],
    [done, mov("r0", 0), exit()],
  ];
}

export const headCode = (hook: TypedTracepoint, maps: DispatcherMaps, environment: Environment): Listing => [
  begin,
  passOn(hook, maps, 0, environment),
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
    [begin, lookUp(environment.constants(Buffer.from(wanting.buffer)), hook, environment)],
    [mov(WANTING_MEMBERS, "r0"), jumpIf("r0", "==", 0, done)],
    members.map(({ guard, body }, i) => {
      const next = new Label();
      return [
        [mov("r0", WANTING_MEMBERS), and("r0", 1 << i), jumpIf("r0", "==", 0, next)],
        [verbatim(guard), jumpIf("r0", "==", 0, next)],
        [mov("r1", CONTEXT), callRoutine(`member ${i}`, () => verbatim(body)), next],
      ];
    }),
    [done, passOn(hook, maps, pack + 1, environment)],
  ];
}
