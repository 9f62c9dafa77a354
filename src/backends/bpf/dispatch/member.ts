/**
 * A program behind a dispatcher is a member of a pack, which is loaded anew whenever a member comes or goes. So each
 * member is kept as code, in a map, with the maps that it uses pinned beside it.
 */
import { deserialize, serialize } from "node:v8";
import { mapInfo } from "../../../abi/bpf.ts";
import { INSTRUCTION_SIZE, jump, Label, mov, withMaps, type Assembled } from "../../../abi/bpf-instructions.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { BpfMap, BpfObject, MAX_MAPS_OF_A_PROGRAM, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { encode, type ProgramGenerator } from "../attach/load.ts";
import { Environment } from "../code/frame.ts";
import type { Interest } from "../code/interest.ts";
import type { Kernel } from "../kernel.ts";
import type { PinDirectory } from "../named/pins.ts";

export interface Member {
  selectors: number[];
  /** Leaves 0 in r0 if `body` would do nothing for the current task. */
  guard: Assembled;
  body: Assembled;
}

/** The weight that a pack can take. It has three maps of its own. */
export const PACK_ROOM = MAX_MAPS_OF_A_PROGRAM - 3;
/** A pack has a bit of a positive 32-bit number for each member. */
const LEAST_WEIGHT = 2;
/** This bounds the time that the verifier takes over a member's neighbours. */
const INSTRUCTIONS_PER_WEIGHT = 128;
/** A program has at most 256 functions. */
const ROUTINES_PER_WEIGHT = 4;

/** The descriptors of its maps are open until `cleanup` is closed. */
export function compileMember(program: ProgramGenerator, interest: Interest, kernel: Kernel, cleanup: Cleanup): Member {
  const environment = new Environment(kernel, program.phase, cleanup);
  const [wanted, done] = [new Label(), new Label()];
  const test = interest.guard?.(environment, wanted) ?? jump(wanted);
  const guard = encode([test, mov("r0", 0), jump(done), wanted, mov("r0", 1), done]);
  const body = encode(interest.guarded?.(environment) ?? program.generate(environment));
  return { selectors: [...new Set(interest.selectors ?? [0])], guard, body };
}

function relocated(member: Member, replace: (descriptor: number) => number): Member {
  const move = (part: Assembled): Assembled => ({ ...part, code: withMaps(part.code, replace) });
  return { ...member, guard: move(member.guard), body: move(member.body) };
}

/** Pins the member, and returns its weight: the share of a pack that it takes. */
export function storeMember(member: Member, home: PinDirectory, cleanup: Cleanup): number {
  const maps = new Set<number>();
  const content = serialize(relocated(member, (descriptor) => (maps.add(descriptor), descriptor)));
  for (const descriptor of maps) home.pin(`map-${descriptor}`, new BpfObject(descriptor));
  const code = cleanup.own(BpfMap.create({ type: "ARRAY", name: "code", valueSize: content.length, entries: 1 }));
  code.update(u32Bytes(0), content);
  home.pin("code", code);
  const instructions = (member.guard.code.length + member.body.code.length) / INSTRUCTION_SIZE;
  const shares = [instructions / INSTRUCTIONS_PER_WEIGHT, (member.body.routines.length + 1) / ROUTINES_PER_WEIGHT];
  return Math.min(Math.ceil(Math.max(LEAST_WEIGHT, maps.size, ...shares)), PACK_ROOM);
}

/** Undefined if any of it is gone, which it is only once its removal has begun. */
export function openMember(home: PinDirectory, cleanup: Cleanup): Member | undefined {
  const code = home.openMap("code", cleanup);
  if (!code) return undefined;
  const content = Buffer.alloc(code.info(mapInfo).value_size);
  code.lookup(u32Bytes(0), content);
  const maps = new Map<number, BpfMap | undefined>();
  const member = relocated(deserialize(content) as Member, (number) => {
    if (!maps.has(number)) maps.set(number, home.openMap(`map-${number}`, cleanup));
    return maps.get(number)?.fd ?? -1;
  });
  return [...maps.values()].includes(undefined) ? undefined : member;
}
