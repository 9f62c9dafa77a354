/** Generates and loads the programs that a hook's rules need. */
import { assemble } from "../../../abi/bpf-assembler.ts";
import type { Assembled, Listing } from "../../../abi/bpf-instructions.ts";
import { Cleanup, closingAfter } from "../../../common/cleanup.ts";
import { loadProgram, type BpfObject, type ProgramKind } from "../../../sys/kernel/bpf.ts";
import { Environment, type Phase } from "../code/frame.ts";
import { execSaverProgram } from "../code/exec-saver.ts";
import { interestOf, type Interest } from "../code/interest.ts";
import { ProgramCode, type ProgramSpec } from "../code/program.ts";
import { tooComplex } from "../failures.ts";
import type { Kernel } from "../kernel.ts";
import { swapsBlindly, type Hook } from "../probes/hook.ts";

/** A program that is yet to be generated. */
export interface ProgramGenerator {
  /** At most 8 characters; bpftool shows it after "hitctl_". */
  name: string;
  phase?: Phase;
  generate(environment: Environment): Listing;
  /** What a dispatcher goes by. A program without it has a link of its own. */
  interest?(kernel: Kernel): Interest;
}

export type HookProgram = ProgramGenerator & { hook: Hook };

export function encode(listing: Listing): Assembled {
  try {
    return assemble(listing);
  } catch (error) {
    throw error instanceof RangeError ? tooComplex(error) : error;
  }
}

export function loadGenerated(generator: ProgramGenerator, kind: ProgramKind, kernel: Kernel): BpfObject {
  // A loaded program holds its maps, so the descriptors are needed only until then.
  return closingAfter(new Cleanup(), (maps) => {
    const listing = generator.generate(new Environment(kernel, generator.phase, maps));
    return loadProgram(generator.name, kind, encode(listing));
  });
}

/** The programs of `spec`, each with its hook, in the order to attach them. */
export function generatorsOf(spec: ProgramSpec): HookProgram[] {
  const { hook, calls } = spec;
  const phase = hook.kind === "syscall" ? hook.phase : undefined;
  const generate = (environment: Environment): Listing => new ProgramCode(spec, environment).generate();
  const main = { hook, name: spec.rules[0]?.starts?.keeps ? "start" : (phase ?? "probe"), phase, generate };
  if (hook.kind === "uprobe" && swapsBlindly(hook)) {
    const entries: Hook = { ...hook, returns: false, identity: `${hook.identity} partner` };
    return [{ hook: entries, name: "depth", generate: (env) => new ProgramCode(spec, env).generateDepthCheck() }, main];
  }
  if (hook.kind !== "syscall") return [main];
  const onCalls = { ...main, interest: (kernel: Kernel) => interestOf(spec, hook.phase, kernel) };
  if (!calls) return [onCalls];
  const otherEnd: Hook = { ...hook, phase: phase === "enter" ? "exit" : "enter", identity: `${hook.identity} partner` };
  const partner =
    phase === "enter"
      ? ({ name: "retry", phase: "retry", generate } as const)
      : ({ name: "save", phase: "enter", generate: (env: Environment) => execSaverProgram(spec, calls, env) } as const);
  return [{ ...partner, hook: otherEnd, interest: (kernel) => interestOf(spec, partner.name, kernel) }, onCalls];
}
