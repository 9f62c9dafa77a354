/** Code that works out which system call a hit is, fetches its arguments, and carries them from entry to exit. */
import { add, jump, jumpIf, Label, load, mov, store, type Listing } from "../../../abi/bpf-instructions.ts";
import { isTrampolineCall, syscallEvents, type SyscallEvent } from "../../../query/syscall-events.ts";
import { BpfMap } from "../../../sys/kernel/bpf.ts";
import type { Kernel } from "../kernel.ts";
import type { HookOf, Hook } from "../probes/hook.ts";
import { WORD } from "../maps/rows.ts";
import { CONTEXT, copy, copyComm, FRAME, narrow, Slot, TASK, taskValue, zero, type Environment } from "./frame.ts";
import { DEFERRED_CALL_WITH_VALUES, keptValuesOf } from "./kept-values.ts";
import { argumentWords, deferredCall, savedCall } from "./saved-calls.ts";
import { jumpIfLocked } from "./task-storage.ts";
import { type HookPlan, readsUserStrings } from "../probes/hook-plan.ts";

/** A selector is a call's index in the event table. Each ABI has one for each number, and a last for all beyond. */
const SELECTORS_PER_ABI = 1024;
export const SELECTORS = 2 * SELECTORS_PER_ABI;
const ENOSYS = 38;

export { deferredCall };

export interface SavedCallMaps {
  /** Task storage for calls on their way from entry to exit, where the rules need that. */
  calls: BpfMap | undefined;
  /** Where the first release's programs, which these replace, saved the calls that they deferred. */
  formerCalls?: BpfMap;
}

const firstSelector = ({ abi }: SyscallEvent): number => (abi === "compat" ? SELECTORS_PER_ABI : 0);
export const eventsNamed = (name: string): readonly SyscallEvent[] => syscallEvents({ kind: "syscall", name });

export const selectorOf = (event: SyscallEvent): number =>
  firstSelector(event) + (event.number ?? SELECTORS_PER_ABI - 1);

const trampolineSelectors = (): number[] => eventsNamed("u*probe").filter(isTrampolineCall).map(selectorOf);

/** Spreads a value for each of `events` over the selectors that stand for it. The others get 0. */
export function bySelector({ events, hasEveryCall }: HookOf<"syscall">, values: Uint32Array): Uint32Array {
  const table = new Uint32Array(SELECTORS);
  const unknown = events.filter(({ number }) => number === undefined);
  for (const event of unknown)
    table.fill(values[events.indexOf(event)] ?? 0, firstSelector(event), selectorOf(event) + 1);
  // `unknown` stands only for the numbers without a name, and a glob that matches it need not match the rest.
  if (unknown.length > 0 && !hasEveryCall) for (const event of eventsNamed("*")) table[selectorOf(event)] = 0;
  events.forEach((event, i) => (table[selectorOf(event)] = values[i] ?? 0));
  for (const selector of trampolineSelectors()) table[selector] = 0;
  return table;
}

const isExec = ({ shortName }: SyscallEvent): boolean => shortName === "execve" || shortName === "execveat";

const execSelectors = (): number[] => eventsNamed("execve*").filter(isExec).map(selectorOf);

/** A trampoline's call leaves -1 as its number, so that its exit passes for one of these. */
const lookalikeSelectors = (): number[] =>
  trampolineSelectors().length === 0
    ? []
    : ["rt_sigreturn", "unknown"].flatMap((name) =>
        eventsNamed(name)
          .filter(({ abi }) => abi === "native")
          .map(selectorOf),
      );

/** The calls whose exit will not tell which call it was. */
export const unnamedAtExit = (): number[] => [...execSelectors(), ...trampolineSelectors()];

/** What a call may pass for at its exit, whatever it was at its entry. */
export const exitAliases = (): number[] => [
  ...unnamedAtExit(),
  ...["rt_sigreturn", "unknown"].flatMap(eventsNamed).map(selectorOf),
];

/** Whether the rules need a second program, at the other end of the system call. */
export function needsSavedCalls(hook: Hook, rules: readonly { plan: HookPlan }[]): boolean {
  if (hook.kind !== "syscall") return false;
  if (hook.phase === "enter") return rules.some(({ plan }) => readsUserStrings(plan));
  const ambiguous = [...execSelectors(), ...lookalikeSelectors()];
  const isAmbiguous = (event: SyscallEvent): boolean => ambiguous.includes(selectorOf(event));
  return rules.some(({ plan }) => plan.hook.kind === "syscall" && plan.hook.events.some(isAmbiguous));
}

export const defersCalls = (hook: Hook): boolean => hook.kind === "syscall" && hook.phase === "enter";

export const createSavedCalls = (hook: Hook): BpfMap =>
  BpfMap.taskStorage("calls", defersCalls(hook) ? DEFERRED_CALL_WITH_VALUES : savedCall.size);

/** Goes on only at a call that has one of these selectors. */
export function onlyAt(selectors: readonly number[], other: Label): Listing {
  const found = new Label();
  const tests = selectors.map((selector) => jumpIf("r1", "==", selector, found));
  return [load(8, "r1", FRAME, Slot.selector), tests, jump(other), found];
}

export const onlyAtCalls = (calls: readonly SyscallEvent[], other: Label): Listing =>
  onlyAt(calls.map(selectorOf), other);

/** rt_sigreturn leaves -1 as its number; a real call of that number fails with ENOSYS. */
function nameSigreturn(abi: SyscallEvent["abi"]): Listing {
  const number = eventsNamed("rt_sigreturn").find((event) => event.abi === abi)?.number;
  if (number === undefined) return false;
  const other = new Label();
  return [jumpIf("r1", "!=", -1, other), jumpIf("r3", "==", -ENOSYS, other), mov("r1", number), other];
}

/** Leaves the call's selector in r1 and, at an exit, its return value in r3. `withNumber` runs with its number in r1. */
export function selectCall(phase: "enter" | "exit", { registers, offsets }: Kernel, withNumber: Listing): Listing {
  const select = (abi: SyscallEvent["abi"]): Listing => {
    const inTable = new Label();
    return [
      phase === "exit" && nameSigreturn(abi),
      withNumber,
      jumpIf("r1", "<", SELECTORS_PER_ABI, inTable),
      mov("r1", SELECTORS_PER_ABI - 1),
      inTable,
      abi === "compat" && add("r1", SELECTORS_PER_ABI),
    ];
  };
  const [compat, selected] = [new Label(), new Label()];
  return [
    phase === "enter"
      ? load(8, "r1", CONTEXT, WORD)
      : [
          load(8, "r3", CONTEXT, WORD),
          [load(8, "r1", CONTEXT, 0), load(4, "r1", "r1", registers.syscallNumber)],
          narrow("r1", { bits: 32, signed: true }),
        ],
    load(4, "r2", TASK, offsets.compatFlag),
    jumpIf("r2", "&", registers.compatFlag.mask, compat),
    [select("native"), jump(selected)],
    [compat, select("compat")],
    selected,
  ];
}

/** Fills the slots of the number, the selector and, at an exit, the return value. */
export const identifyCall = (phase: "enter" | "exit", kernel: Kernel): Listing => [
  selectCall(phase, kernel, store(8, FRAME, Slot.syscallNumber, "r1")),
  store(8, FRAME, Slot.selector, "r1"),
  phase === "exit" && [store(8, FRAME, Slot.returnValue, "r3"), zero(FRAME, Slot.savedCall, WORD)],
];

/** Fills the slots of the arguments in the `wanted` positions. */
export function fetchArguments(
  wanted: readonly number[],
  phase: "enter" | "exit" | "retry",
  { registers }: Kernel,
): Listing {
  const [live, compat, done] = [new Label(), new Label(), new Label()];
  const fromRegisters = (offsets: readonly number[], bits: 32 | 64): Listing =>
    wanted.map((i) => [
      load(8, "r1", "r2", offsets[i] ?? 0),
      narrow("r1", { bits, signed: false }),
      store(8, FRAME, Slot.arguments + i * WORD, "r1"),
    ]);
  return [
    phase !== "enter" && [
      load(8, "r2", FRAME, Slot.savedCall),
      phase === "exit" && jumpIf("r2", "==", 0, live),
      copy([FRAME, Slot.arguments], ["r2", savedCall.offsets.arguments], argumentWords.size),
      jump(done),
    ],
    live,
    [load(8, "r2", CONTEXT, 0), load(8, "r1", FRAME, Slot.selector), jumpIf("r1", ">=", SELECTORS_PER_ABI, compat)],
    [fromRegisters(registers.syscallArguments.native, 64), jump(done)],
    [compat, fromRegisters(registers.syscallArguments.compat, 32)],
    done,
  ];
}

/** At an entry: keeps the call for the program at its exit. */
export function saveCall(calls: BpfMap, kernel: Kernel, noRoom: Label): Listing {
  const { offsets } = savedCall;
  return [
    fetchArguments([0, 1, 2, 3, 4, 5], "enter", kernel),
    [mov("r2", TASK), taskValue(calls, true), jumpIf("r0", "==", 0, noRoom), store(8, FRAME, Slot.savedCall, "r0")],
    store(8, "r0", offsets.pending, 1),
    copy(["r0", offsets.selector], [FRAME, Slot.selector], WORD),
    copy(["r0", offsets.number], [FRAME, Slot.syscallNumber], WORD),
    copy(["r0", offsets.arguments], [FRAME, Slot.arguments], argumentWords.size),
    copyComm("r0", offsets.comm, kernel),
  ];
}

/** At an exit: takes up the call that was saved at the entry. */
function restoreCall(calls: BpfMap, none: Label): Listing {
  const { offsets } = savedCall;
  return [
    [mov("r2", TASK), taskValue(calls), jumpIf("r0", "==", 0, none)],
    [load(8, "r1", "r0", offsets.pending), jumpIf("r1", "==", 0, none), store(8, "r0", offsets.pending, 0)],
    store(8, FRAME, Slot.savedCall, "r0"),
    copy([FRAME, Slot.selector], ["r0", offsets.selector], WORD),
    copy([FRAME, Slot.syscallNumber], ["r0", offsets.number], WORD),
    copy([FRAME, Slot.returnValue], [CONTEXT, WORD], WORD),
  ];
}

/**
 * A successful exec clears the registers and returns as execve, whichever call it was, so its exit is known only by
 * what its entry saved. One whose entry was outside the scope, like the first of `run`'s command, does not count.
 */
function restoreExec(calls: BpfMap, environment: Environment, uncounted: Label, unknown: Label): Listing {
  const other = new Label();
  return [
    [load(8, "r1", FRAME, Slot.returnValue), jumpIf("r1", "!=", 0, other)],
    onlyAt(execSelectors(), other),
    jumpIfLocked(environment, unknown),
    restoreCall(calls, uncounted),
    other,
  ];
}

/** At an exit: goes on only if the entry was not that of a trampoline's call. A failed exec leaves its entry pending. */
function dropTrampolineCall(calls: BpfMap, uncounted: Label): Listing {
  const { offsets } = savedCall;
  const other = new Label();
  return [
    onlyAt([...lookalikeSelectors(), ...trampolineSelectors()], other),
    [mov("r2", TASK), taskValue(calls), jumpIf("r0", "==", 0, other)],
    [load(8, "r1", "r0", offsets.pending), jumpIf("r1", "==", 0, other), store(8, "r0", offsets.pending, 0)],
    load(8, "r1", "r0", offsets.selector),
    trampolineSelectors().map((selector) => jumpIf("r1", "==", selector, uncounted)),
    other,
  ];
}

/** Identifies the call that this hit is, from the registers or from what its entry saved. */
export function takeUpCall(maps: SavedCallMaps, environment: Environment, none: Label, unknown: Label): Listing {
  const { calls, formerCalls } = maps;
  const { phase, kernel } = environment;
  if (phase === "enter" || !calls) return identifyCall(phase === "enter" ? phase : "exit", kernel);
  if (phase === "exit") {
    return [
      identifyCall(phase, kernel),
      dropTrampolineCall(calls, none),
      restoreExec(calls, environment, none, unknown),
    ];
  }
  keptValuesOf(environment).calls = calls;
  // A call that is only in `formerCalls` does not say which rules wanted it.
  return formerCalls ? [restoreCall(formerCalls, none), restoreCall(calls, unknown)] : restoreCall(calls, none);
}
