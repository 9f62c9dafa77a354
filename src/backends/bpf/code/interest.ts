/** Which hits a program has any use for, so that a dispatcher can spare it the others. */
import { jump, jumpIf, Label, load, type Listing } from "../../../abi/bpf-instructions.ts";
import type { Kernel } from "../kernel.ts";
import { ifMayHaveMark } from "./follow-tree.ts";
import { TASK, type Environment } from "./frame.ts";
import { ProgramCode, type ProgramSpec } from "./program.ts";
import { requireScope } from "./scope.ts";
import { bySelector, exitAliases, unnamedAtExit } from "./syscall-frame.ts";

export interface Interest {
  /** Those of system calls. Without them, every hit. */
  selectors?: number[];
  /** Code that goes to `wanted` unless the program would do nothing for the current task. Its stack is `Slot.scope`. */
  guard?(environment: Environment, wanted: Label): Listing;
  /** The program without the tests that the guard has made, if it has settled any. */
  guarded?(environment: Environment): Listing;
}

function selectorsOf({ rules }: ProgramSpec): number[] {
  return rules.flatMap(({ plan: { hook } }) => {
    const wanted = hook.kind === "syscall" ? bySelector(hook, new Uint32Array(hook.events.length).fill(1)) : [];
    return [...wanted.keys()].filter((selector) => wanted[selector]);
  });
}

const ifHasStorage = ({ kernel }: Environment, target: Label): Listing => [
  load(8, "r0", TASK, kernel.offsets["task_struct.bpf_storage"]),
  jumpIf("r0", "!=", 0, target),
];

const ifInScope = ({ rules }: ProgramSpec, environment: Environment, target: Label): Listing =>
  rules.map(({ scope }) => {
    const outside = new Label();
    // Where a lookup may fail, the code for a mark is long, and would slow the verifier at every change of the pack.
    const marks = environment.kernel.lookupsMayFail ? undefined : scope.marks;
    const marked = new Label();
    return [
      scope.marks !== marks && [ifMayHaveMark(environment, marked), jump(outside), marked],
      [requireScope({ ...scope, marks, ignored: undefined }, environment, outside, target), jump(target), outside],
    ];
  });

const withinScope = (spec: ProgramSpec): ProgramSpec => ({
  ...spec,
  rules: spec.rules.map((rule) => ({ ...rule, scope: { ignored: rule.scope.ignored } })),
});

/** `role` is the end at which the rules' own program runs, or else the name of its partner at the other end. */
export function interestOf(spec: ProgramSpec, role: "enter" | "exit" | "retry" | "save", kernel: Kernel): Interest {
  const { calls, rules } = spec;
  const own = role === "save" ? unnamedAtExit() : selectorsOf(spec);
  const takesUpCalls = calls !== undefined && (role === "exit" || role === "retry");
  const selectors = takesUpCalls ? [...own, ...exitAliases()] : own;
  if (role === "retry") return { selectors, guard: ifHasStorage };
  const starts = role === "save" ? undefined : rules[0]?.starts;
  // Under --since the scope is the start's, and a start outside it is noted too.
  if (starts?.pairing.since) return { selectors };
  // A task that has left the scope since the entry must still be rid of what was saved there.
  const clearsUp = takesUpCalls || starts?.keeps === false;
  const settlesScope = role !== "save" && rules.length === 1 && !starts && !clearsUp && !kernel.lookupsMayFail;
  return {
    selectors,
    guarded: settlesScope ? (environment) => new ProgramCode(withinScope(spec), environment).generate() : undefined,
    guard: (environment, wanted) => [
      clearsUp && ifHasStorage(environment, wanted),
      ifInScope(spec, environment, wanted),
    ],
  };
}
