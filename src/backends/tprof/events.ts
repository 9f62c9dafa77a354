/** The vendors' event codes under NetBSD's names. The driver itself knows no names. */
import { TprofIdent } from "../../abi/tprof.ts";
import { HitctlError } from "../../common/errors.ts";
import { cpuid } from "../../sys/portable.ts";
import { unknownEvent } from "../sampling/source.ts";

export interface EventCode {
  event: number;
  unit: number;
}

export interface Processor {
  ident: string;
  title: string;
  defaultEvent: string;
  events: Map<string, EventCode>;
  /** The largest code that is safe to send: on x86 the driver does not check. */
  limits: EventCode;
  /** The most events per sample that a counter can be set to. The driver neither tells it nor refuses more. */
  maxPeriod: bigint;
}

/** In the order of the availability bits of CPUID leaf 0xA. */
const intelEvents = `unhalted-core-cycles=3c instruction-retired=c0 unhalted-reference-cycles=3c/01 llc-reference=2e/4f
  llc-misses=2e/41 branch-instruction-retired=c4 branch-misses-retired=c5 topdown-slots=a4/01`;

const amdZenEvents = `LsNotHaltedCyc=76 LsL1DTlbMiss=45/ff IcCacheFillL2=82 IcCacheFillSys=83 ExRetInstr=c0 ExRetCops=c1
  ExRetBrn=c2 ExRetBrnMisp=c3 ExRetBrnTkn=c4 ExRetBrnTknMisp=c5 ExRetNearRet=c8 ExRetCond=d1 ExDivBusy=d3`;

/** Numbered from 0. */
const armv7Events = `SW_INCR L1I_CACHE_REFILL L1I_TLB_REFILL L1D_CACHE_REFILL L1D_CACHE L1D_TLB_REFILL LD_RETIRED
  ST_RETIRED INST_RETIRED EXC_TAKEN EXC_RETURN CID_WRITE_RETIRED PC_WRITE_RETIRED BR_IMMED_RETIRED BR_RETURN_RETIRED
  UNALIGNED_LDST_RETIRED BR_MIS_PRED CPU_CYCLES BR_PRED MEM_ACCESS L1I_CACHE L1D_CACHE_WB L2D_CACHE L2D_CACHE_REFILL
  L2D_CACHE_WB BUS_ACCESS MEMORY_ERROR INST_SPEC TTBR_WRITE_RETIRED BUS_CYCLES`;

const armv8Additions = `CHAIN L1D_CACHE_ALLOCATE L2D_CACHE_ALLOCATE BR_RETIRED BR_MIS_PRED_RETIRED STALL_FRONTEND
  STALL_BACKEND L1D_TLB L1I_TLB L2I_CACHE L2I_CACHE_REFILL L3D_CACHE_ALLOCATE L3D_CACHE_REFILL L3D_CACHE L3D_CACHE_WB
  L2D_TLB_REFILL L2I_TLB_REFILL L2D_TLB L2I_TLB REMOTE_ACCESS LL_CACHE LL_CACHE_MISS DTLB_WALK ITLB_WALK LL_CACHE_RD
  LL_CACHE_MISS_RD REMOTE_ACCESS_RD`;

/** Words of the form NAME, NAME=EVENT or NAME=EVENT/UNIT. */
function table(words: string): [string, EventCode][] {
  return words.split(/\s+/).map((word, position) => {
    const [name = "", event, unit = "0"] = word.split(/[=/]/);
    return [name, { event: event === undefined ? position : parseInt(event, 16), unit: parseInt(unit, 16) }];
  });
}

function intel(): Processor {
  const { eax = 0, ebx: missing = 0 } = cpuid(0xa) ?? {};
  const described = eax >>> 24;
  const available = (_: unknown, bit: number): boolean =>
    described === 0 || (bit < described && !((missing >> bit) & 1));
  return {
    ident: "Intel",
    title: "Intel architectural events",
    defaultEvent: "unhalted-core-cycles",
    events: new Map(table(intelEvents).filter(available)),
    limits: { event: 0xff, unit: 0xff },
    // However wide a counter is, the register that the driver writes takes 32 bits and extends their sign.
    maxPeriod: 2n ** 31n,
  };
}

/** Families 10h and 15h number their events differently from Zen, all but the cycles. */
function amd(): Processor {
  const { eax = 0 } = cpuid(1) ?? {};
  const family = ((eax >> 8) & 0xf) + ((eax >> 20) & 0xff);
  const beforeZen = family === 0x10 || family === 0x15;
  return {
    ident: "AMD",
    title: `AMD family ${beforeZen ? "10h and 15h" : "17h and 19h"} events`,
    defaultEvent: beforeZen ? "CuCpuClkNotHalted" : "LsNotHaltedCyc",
    events: new Map(table(beforeZen ? "CuCpuClkNotHalted=76" : amdZenEvents)),
    limits: { event: 0xfff, unit: 0xff },
    // Of 48 bits, the top one tells the driver that a counter has not yet overflowed.
    maxPeriod: 2n ** 47n,
  };
}

const arm = (ident: string, words: string, maxEvent: number): Processor => ({
  ident,
  title: `${ident} common events`,
  defaultEvent: "CPU_CYCLES",
  events: new Map(table(words)),
  limits: { event: maxEvent, unit: 0 },
  // A few processors have 64 bits, but only the kernel can see which.
  maxPeriod: 2n ** 32n - 1n,
});

export function processorFor(ident: number): Processor | undefined {
  if (ident === TprofIdent.INTEL) return intel();
  if (ident === TprofIdent.AMD) return amd();
  if (ident === TprofIdent.ARMV8) return arm("ARMv8", `${armv7Events} ${armv8Additions}`, 0x3f);
  return ident === TprofIdent.ARMV7 ? arm("ARMv7", armv7Events, 0xff) : undefined;
}

/** The code of a name in the table, or of a code written 0xEVENT or 0xEVENT/0xUNIT. */
export function eventCode({ events, limits, ident }: Processor, name: string): EventCode {
  const named = events.get(name);
  if (named) return named;
  const [, event, unit = "0"] = /^0x([0-9a-f]+)(?:\/0x([0-9a-f]+))?$/i.exec(name) ?? [];
  if (event === undefined) throw unknownEvent(name, [...events.keys()]);
  const code = { event: parseInt(event, 16), unit: parseInt(unit, 16) };
  if (code.event <= limits.event && code.unit <= limits.unit) return code;
  throw new HitctlError("OUT_OF_RANGE", `${name} is no event code of ${ident}`, {
    hint: `the largest is 0x${limits.event.toString(16)}/0x${limits.unit.toString(16)}`,
  });
}
