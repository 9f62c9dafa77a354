/** Generates and loads the programs that a hook's rules need. */
import { assemble, type Listing } from "../../abi/bpf-instructions.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { BpfMap, loadProgram, u32Bytes, type BpfObject, type ProgramKind } from "../../sys/kernel/bpf.ts";
import { Scratch, type Environment } from "./code/frame.ts";
import {
  execSaverProgram,
  readsUserStrings,
  rulesProgram,
  type ProgramRule,
  type ProgramSpec,
} from "./code/program.ts";
import { isExec, savedCall, deferredCall } from "./code/syscall-frame.ts";
import { tooComplex } from "./failures.ts";
import type { Kernel } from "./kernel.ts";
import type { Hook } from "./probes/hook.ts";
import { WORD } from "./rows.ts";

/** A program that is yet to be generated. */
export interface Source {
  /** At most 8 characters; bpftool shows it after "hitctl_". */
  name: string;
  phase?: Environment["phase"];
  generate(environment: Environment): Listing;
}

function encode(listing: Listing): Buffer {
  try {
    return assemble(listing);
  } catch (error) {
    throw error instanceof RangeError ? tooComplex(error) : error;
  }
}

export function loadSource(source: Source, kind: ProgramKind, kernel: Kernel): BpfObject {
  // A loaded program holds its maps, so the descriptors are needed only until then.
  const maps = new Cleanup();
  const constants = new Map<string, BpfMap>();
  let empty: BpfMap | undefined;
  const environment: Environment = {
    kernel,
    scratch: new Scratch(),
    phase: source.phase,
    constants(content) {
      const key = content.toString("latin1");
      let map = constants.get(key);
      if (!map) {
        map = maps.own(BpfMap.create({ type: "ARRAY", name: "table", valueSize: content.length, entries: 1 }));
        map.update(u32Bytes(0), content);
        constants.set(key, map);
      }
      return map;
    },
    emptyTaskStorage: () => (empty ??= maps.own(BpfMap.taskStorage("empty", WORD))),
    scratchMap: (per, valueSize) =>
      maps.own(
        per === "per-task"
          ? BpfMap.taskStorage("scratch", valueSize)
          : BpfMap.create({ type: "PERCPU_ARRAY", name: "scratch", valueSize, entries: 1 }),
      ),
  };
  try {
    return loadProgram(source.name, kind, encode(source.generate(environment)));
  } finally {
    maps.close();
  }
}

/** Whether the rules need a second program, at the other end of the system call. */
export function needsSavedCalls(hook: Hook, rules: readonly ProgramRule[]): boolean {
  if (hook.kind !== "syscall") return false;
  if (hook.phase === "enter") return rules.some(readsUserStrings);
  return rules.some(({ plan }) => plan.hook.kind === "syscall" && plan.hook.events.some(isExec));
}

export const defersCalls = (hook: Hook): boolean => hook.kind === "syscall" && hook.phase === "enter";

export const createSavedCalls = (hook: Hook): BpfMap =>
  BpfMap.taskStorage("calls", (defersCalls(hook) ? deferredCall : savedCall).size);

/** The programs of `spec`, each with its hook, in the order to attach them. */
export function sourcesOf(spec: ProgramSpec): { hook: Hook; source: Source }[] {
  const { hook, calls } = spec;
  const phase = hook.kind === "syscall" ? hook.phase : undefined;
  const generate = (environment: Environment): Listing => rulesProgram(spec, environment);
  const main = { hook, source: { name: phase ?? "probe", phase, generate } };
  if (hook.kind !== "syscall" || !calls) return [main];
  const otherEnd: Hook = { ...hook, phase: phase === "enter" ? "exit" : "enter", identity: `${hook.identity} partner` };
  const source: Source =
    phase === "enter"
      ? { name: "retry", phase: "retry", generate }
      : { name: "save", phase: "enter", generate: (environment) => execSaverProgram(spec, calls, environment) };
  return [{ hook: otherEnd, source }, main];
}
