/**
 * What the running kernel's eBPF can do. Its version number says little, since distributions backport: RHEL 9 calls itself
 * 5.14 and has the eBPF of Linux 6.12. So the answers come from its own types, or from a program that it is given to load.
 */
import { assemble } from "../../abi/bpf-assembler.ts";
import { exit, helperNames, Label, mayJump, mov } from "../../abi/bpf-instructions.ts";
import { BtfKind } from "../../abi/btf.ts";
import { HitctlError } from "../../common/errors.ts";
import type { Btf } from "../../symbols/btf.ts";
import { loadProgram, VerifierError } from "../../sys/kernel/bpf.ts";

/** Those that no trial could show: a program loads either way, and only a rare hit would tell. */
export interface Abilities {
  hasTaiClock: boolean;
  /** A lookup in task storage finds nothing while this CPU holds the storage's lock. */
  lookupsMayFail: boolean;
  /** Links say how many hits their kprobes missed, and programs on perf events count those that they skip. */
  reportsSkips: boolean;
}

const OPTIONAL_HELPER = "ktime_get_tai_ns";

function missingHelpers(btf: Btf): string[] {
  const known = new Set(btf.enumerators(btf.find(BtfKind.ENUM, "bpf_func_id") ?? 0).map(([, name]) => name));
  return helperNames().filter((name) => !known.has(`BPF_FUNC_${name}`));
}

function typeOfMember(btf: Btf, struct: string, ...path: string[]): number | undefined {
  const step = (id: number | undefined, member: string): number | undefined =>
    [...btf.members(btf.unqualified(id ?? 0))].find(({ name }) => name === member)?.type;
  return path.reduce(step, btf.find(BtfKind.STRUCT, struct));
}

/** Linux 6.2 gave tracing programs a helper that looks before it locks. Later a lock that cannot deadlock replaced that. */
const looksWithoutLock = (btf: Btf): boolean =>
  btf.find(BtfKind.TYPEDEF, "btf_bpf_task_storage_get_recur") !== undefined ||
  btf.typedefs(typeOfMember(btf, "bpf_local_storage", "lock") ?? 0).includes("rqspinlock_t");

/** Declines a kernel that lacks a helper which programs rely on. Where the types leave a doubt, the answer is the careful one. */
export function abilitiesOf(btf: Btf): Abilities {
  const missing = missingHelpers(btf);
  const needed = missing.filter((name) => name !== OPTIONAL_HELPER).map((name) => `bpf_${name}`);
  if (needed.length > 0) {
    const others = needed.length > 1 ? ` and ${needed.length - 1} more that hitctl needs` : "";
    throw new HitctlError("BACKEND_UNAVAILABLE", `this kernel's eBPF lacks the helper ${needed[0]}${others}`, {
      hint: "use Linux 5.15 or later, or a kernel with its eBPF backported, such as RHEL 9's",
    });
  }
  const linkInfoHas = (...path: string[]): boolean => typeOfMember(btf, "bpf_link_info", ...path) !== undefined;
  return {
    hasTaiClock: missing.length === 0,
    lookupsMayFail: !looksWithoutLock(btf),
    reportsSkips: linkInfoHas("kprobe_multi", "missed") && linkInfoHas("perf_event", "kprobe", "missed"),
  };
}

/** A denial says nothing of the kernel, so it is thrown and not remembered. */
export function tryOpenLoop(): boolean {
  const end = new Label();
  try {
    loadProgram("trial", { type: "KPROBE" }, assemble([mov("r0", 0), mayJump(end), mov("r0", 1), end, exit()])).close();
    return true;
  } catch (error) {
    if (error instanceof VerifierError && error.code === "EINVAL") return false;
    throw error;
  }
}
