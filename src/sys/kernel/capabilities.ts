import { array, i32, struct, u32 } from "../../abi/layout.ts";
import type { Step } from "../child/trampoline.ts";
import { call } from "../ffi.ts";

const capabilityNumbers = { SYS_ADMIN: 21, PERFMON: 38, BPF: 39 };
const LINUX_CAPABILITY_VERSION_3 = 0x20080522;
const capabilityHeader = struct({ version: u32, pid: i32 });
const capabilitySets = array(struct({ effective: u32, permitted: u32, inheritable: u32 }), 2);

/** Empties the effective, permitted and inheritable sets, and with them the ambient one. */
export const dropCapabilitiesStep = (): Step => [
  "capset",
  capabilityHeader.encode({ version: LINUX_CAPABILITY_VERSION_3 }),
  Buffer.alloc(capabilitySets.size),
];

export function hasCapability(name: keyof typeof capabilityNumbers): boolean {
  const sets = Buffer.alloc(capabilitySets.size);
  call("capget", capabilityHeader.encode({ version: LINUX_CAPABILITY_VERSION_3 }), sets);
  const number = capabilityNumbers[name];
  const effective = capabilitySets.read(sets, 0)[number >> 5]?.effective ?? 0;
  return ((effective >>> (number & 31)) & 1) === 1;
}
