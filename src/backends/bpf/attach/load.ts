/** Generates and loads the programs that a hook's rules need. */
import { assemble, type Listing } from "../../../abi/bpf-instructions.ts";
import { Cleanup } from "../../../common/cleanup.ts";
import { BpfMap, loadProgram, u32Bytes, type BpfObject, type ProgramKind } from "../../../sys/kernel/bpf.ts";
import { Scratch, type Environment } from "../code/frame.ts";
import { execSaverProgram, rulesProgram, type ProgramSpec } from "../code/program.ts";
import { tooComplex } from "../failures.ts";
import type { Kernel } from "../kernel.ts";
import type { Hook } from "../probes/hook.ts";
import { WORD } from "../maps/rows.ts";

/** A program that is yet to be generated. */
export interface ProgramGenerator {
  /** At most 8 characters; bpftool shows it after "hitctl_". */
  name: string;
  phase?: Environment["phase"];
  generate(environment: Environment): Listing;
}

export type HookProgram = ProgramGenerator & { hook: Hook };

function encode(listing: Listing): Buffer {
  try {
    return assemble(listing);
  } catch (error) {
    throw error instanceof RangeError ? tooComplex(error) : error;
  }
}

export function loadGenerated(generator: ProgramGenerator, kind: ProgramKind, kernel: Kernel): BpfObject {
  // A loaded program holds its maps, so the descriptors are needed only until then.
  const maps = new Cleanup();
  const constants = new Map<string, BpfMap>();
  let empty: BpfMap | undefined;
  const environment: Environment = {
    kernel,
    scratch: new Scratch(),
    phase: generator.phase,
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
    return loadProgram(generator.name, kind, encode(generator.generate(environment)));
  } finally {
    maps.close();
  }
}

/** The programs of `spec`, each with its hook, in the order to attach them. */
export function generatorsOf(spec: ProgramSpec): HookProgram[] {
  const { hook, calls } = spec;
  const phase = hook.kind === "syscall" ? hook.phase : undefined;
  const generate = (environment: Environment): Listing => rulesProgram(spec, environment);
  const main = { hook, name: phase ?? "probe", phase, generate };
  if (hook.kind !== "syscall" || !calls) return [main];
  const otherEnd: Hook = { ...hook, phase: phase === "enter" ? "exit" : "enter", identity: `${hook.identity} partner` };
  if (phase === "enter") return [{ hook: otherEnd, name: "retry", phase: "retry", generate }, main];
  return [
    { hook: otherEnd, name: "save", phase: "enter", generate: (env) => execSaverProgram(spec, calls, env) },
    main,
  ];
}
