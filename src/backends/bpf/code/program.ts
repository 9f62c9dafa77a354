/** Puts together the program that runs a hook's rules. */
import {
  add,
  and,
  call,
  exit,
  jump,
  jumpIf,
  Label,
  load,
  loadMapValue,
  mov,
  mul,
  rsh,
  store,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { tooComplex } from "../failures.ts";
import { readsUserString, type Group, type Plan } from "../plan.ts";
import type { Hook } from "../probes/hook.ts";
import { WORD, type Labels } from "../rows.ts";
import type { Status } from "../status.ts";
import { ExpressionCode } from "./expression.ts";
import {
  begin,
  CONTEXT,
  fitsOnStack,
  FRAME,
  LABEL,
  lookUpIndex,
  SCRATCH,
  Slot,
  TASK,
  taskValue,
  withScratchOnStack,
  zero,
  type Environment,
} from "./frame.ts";
import { requireScope, type ScopeMaps } from "./scope.ts";
import type { Hit, Sink } from "./sinks.ts";
import {
  bySelector,
  fetchArguments,
  identifyCall,
  onlyExec,
  restoreCall,
  restoreExec,
  saveCall,
} from "./syscall-frame.ts";
import { deferCall, deferForRule, resumeForRule } from "./deferred-calls.ts";
import { termsOf } from "../../../query/plan.ts";

export interface ProgramRule {
  plan: Plan;
  /** Undefined for a rule that cannot be switched off. */
  gate: number | undefined;
  scope: ScopeMaps;
  sink: Sink;
}

export interface ProgramSpec {
  hook: Hook;
  /** Several rules share a program only to coalesce their hits. */
  rules: ProgramRule[];
  status: Status;
  labels: Labels;
  /** Task storage for calls on their way from entry to exit, where the rules need that. */
  calls: BpfMap | undefined;
  /** Where the programs of an earlier release, which these replace, saved the calls that they deferred. */
  formerCalls?: BpfMap;
  deferredCounts: BpfMap;
}

export interface ProgramEnvironment extends Environment {
  scratchMap(kind: "per-cpu" | "per-task", bytes: number): BpfMap;
}

function argumentsUsed(groups: readonly Group[]): number[] {
  const sources = groups.flatMap(termsOf).map((term) => term.op === "field" && term.field.source);
  return [...new Set(sources.filter((source) => typeof source === "number"))];
}

export const readsUserStrings = ({ plan }: ProgramRule): boolean =>
  plan.groups.some((group) => termsOf(group).some(readsUserString));

const ENTRY_SIZE = 4;
const GROUP_BITS = 10;

/** An entry for each selector: its label's number, above its group plus 1. It is 0 if the rule does not want the hit. */
function eventTable({ hook, events, groups }: Plan, labels: Labels): Buffer {
  if (groups.length >= 1 << GROUP_BITS) throw tooComplex();
  const entries = new Uint32Array(events.length);
  events.forEach(({ group, label }, i) => (entries[i] = (labels.numberOf(label) << GROUP_BITS) | (group + 1)));
  return Buffer.from((hook.kind === "syscall" ? bySelector(hook, entries) : entries).buffer);
}

/** A program on a perf event that returns 0 takes the hit away from everyone else's perf events. */
export const resultOf = (hook: Hook): number => Number(hook.kind === "tracepoint" || ("multi" in hook && !hook.multi));

class ProgramCode {
  private readonly end = new Label();
  private readonly skipped = new Label();
  private readonly tryLater = new Label();
  /** Filled in last, when the size of the scratch area is known. */
  private readonly findScratch: Listing[] = [];

  constructor(
    private readonly spec: ProgramSpec,
    private readonly environment: ProgramEnvironment,
  ) {}

  generate(): Listing {
    const { hook, rules, status } = this.spec;
    const body = [
      rules.length > 1 ? this.coalescedRules() : rules.map((rule) => this.onlyRule(rule)),
      jump(this.end),
      this.defer(),
    ];
    const { size } = this.environment.scratch;
    // The verifier would follow every combination of what coalescing rules left on the stack.
    const isOnStack = rules.length === 1 && fitsOnStack(size);
    if (!isOnStack) this.findScratch.push(this.findScratchMap(size));
    return [
      begin,
      this.identify(),
      [isOnStack ? withScratchOnStack(size, body) : body, jump(this.end)],
      [this.skipped, status.count("skipped")],
      [this.end, mov("r0", resultOf(hook)), exit()],
    ];
  }

  private identify(): Listing {
    const { hook, calls, formerCalls } = this.spec;
    const { phase, kernel } = this.environment;
    if (phase === "retry" && calls) {
      // A call that is only in `formerCalls` does not say which rules wanted it.
      return formerCalls
        ? [restoreCall(formerCalls, this.end), restoreCall(calls, this.skipped)]
        : restoreCall(calls, this.end);
    }
    if (phase === "enter" || phase === "exit")
      return [
        identifyCall(phase, kernel),
        phase === "exit" && calls !== undefined && restoreExec(calls, this.environment, this.end, this.skipped),
      ];
    const hasCookie = "sites" in hook && hook.sites.length > 1;
    return hasCookie && [mov("r1", CONTEXT), call("get_attach_cookie"), store(8, FRAME, Slot.selector, "r0")];
  }

  private findScratchMap(size: number): Listing {
    // Only at a uprobe can another task run the same program on this CPU before this run has ended.
    const find =
      this.spec.hook.kind === "uprobe"
        ? [mov("r2", TASK), taskValue(this.environment.scratchMap("per-task", size), true)]
        : [mov("r0", 0), lookUpIndex(this.environment.scratchMap("per-cpu", size))];
    return [find, jumpIf("r0", "==", 0, this.skipped), mov(SCRATCH, "r0")];
  }

  private onlyRule(rule: ProgramRule): Listing {
    const setUp = [this.findScratch, rule.sink.prepare?.(this.skipped) ?? false];
    return this.eachGroup(rule, setUp, (code, done) => this.count(rule, code, done));
  }

  private coalescedRules(): Listing {
    const { rules } = this.spec;
    const cells = rules.map(() => this.environment.scratch.allocate(WORD));
    const waiting = this.environment.phase === "enter" ? rules.filter(readsUserStrings) : [];
    return [
      this.findScratch,
      cells.map((slot) => zero(SCRATCH, slot, WORD)),
      rules[0]?.sink.prepare?.(this.skipped) ?? false,
      // A hit that waits for the exit must do so before any rule has counted it.
      waiting.map((rule) => this.eachGroup(rule, false, (code) => code.readStrings(this.tryLater))),
      rules.map((rule, i) => {
        const coalescing = { own: cells[i] ?? 0, earlier: cells.slice(0, i) };
        return this.eachGroup(rule, false, (code, done) => this.count(rule, code, done, coalescing));
      }),
    ];
  }

  private defer(): Listing {
    const { environment, skipped } = this;
    const { rules, calls, formerCalls, deferredCounts } = this.spec;
    if (environment.phase !== "enter" || !calls) return false;
    const terms = rules.flatMap(({ plan }) => plan.groups.flatMap(termsOf));
    const contexts = new Set(terms.flatMap((term) => (term.op === "context" ? term.name : [])));
    return [
      this.tryLater,
      formerCalls !== undefined && saveCall(formerCalls, environment.kernel, skipped),
      deferCall(calls, [...contexts], environment, skipped),
      rules.map((rule) => {
        const done = new Label();
        return [this.admit(rule, done), deferForRule(deferredCounts, rule.gate ?? 0, done), done];
      }),
    ];
  }

  /** Puts the hit's entry of the rule's event table in r1. */
  private tableEntry({ plan }: ProgramRule, unwanted: Label): Listing {
    const table = eventTable(plan, this.spec.labels);
    return [
      [
        load(8, "r1", FRAME, Slot.selector),
        jumpIf("r1", ">=", table.length / ENTRY_SIZE, unwanted),
        mul("r1", ENTRY_SIZE),
      ],
      [loadMapValue("r2", this.environment.constants(table)), add("r2", "r1"), load(ENTRY_SIZE, "r1", "r2", 0)],
    ];
  }

  /** Goes on only if the rule wants the hit, with the event's label in its register. */
  private admit(rule: ProgramRule, unwanted: Label): Listing {
    const { status, labels, deferredCounts } = this.spec;
    const { hook, events } = rule.plan;
    const isRetry = this.environment.phase === "retry";
    return [
      hook.kind === "syscall" || events.length > 1
        ? [this.tableEntry(rule, unwanted), jumpIf("r1", "==", 0, unwanted), mov(LABEL, "r1"), rsh(LABEL, GROUP_BITS)]
        : mov(LABEL, labels.numberOf(events[0]?.label ?? "")),
      rule.gate !== undefined && status.admit(isRetry ? [rule.gate] : ["enabled", rule.gate], unwanted),
      isRetry
        ? resumeForRule(deferredCounts, rule.gate ?? 0, unwanted)
        : requireScope(rule.scope, this.environment, unwanted, this.skipped),
    ];
  }

  /** Runs `setUp`, then what `generate` makes for the hit's group, if the rule wants the hit. */
  private eachGroup(
    rule: ProgramRule,
    setUp: Listing,
    generate: (code: ExpressionCode, done: Label) => Listing,
  ): Listing {
    const { environment } = this;
    const { groups } = rule.plan;
    const done = new Label();
    const wanted = argumentsUsed(groups);
    const starts = groups.map(() => new Label());
    return [
      this.admit(rule, done),
      setUp,
      environment.phase !== undefined &&
        wanted.length > 0 &&
        fetchArguments(wanted, environment.phase, environment.kernel),
      groups.length > 1 && [
        [this.tableEntry(rule, done), and("r1", (1 << GROUP_BITS) - 1)],
        starts.map((start, group) => group > 0 && jumpIf("r1", "==", group + 1, start)),
      ],
      groups.map((group, i) => [
        starts[i] ?? false,
        environment.scratch.scoped(() => generate(new ExpressionCode(environment, group), done)),
        jump(done),
      ]),
      done,
    ];
  }

  private count({ sink }: ProgramRule, code: ExpressionCode, done: Label, coalescing?: Hit["coalescing"]): Listing {
    const { filter } = code.group;
    const [passed, unreadable] = [new Label(), new Label()];
    const mayWait = this.environment.phase === "enter" && !coalescing;
    return [
      code.readStrings(mayWait ? this.tryLater : undefined),
      filter !== undefined && code.branch(filter, { yes: passed, no: done, unknown: unreadable }),
      [passed, sink.consume({ code, unreadable, done, coalescing }), jump(done)],
      [unreadable, this.spec.status.count("unreadable")],
    ];
  }
}

export const rulesProgram = (spec: ProgramSpec, environment: ProgramEnvironment): Listing =>
  new ProgramCode(spec, environment).generate();

/** For sys_enter, beside rules on the exit of exec: saves each such call that is in some rule's scope. */
export function execSaverProgram({ rules, status }: ProgramSpec, calls: BpfMap, environment: Environment): Listing {
  const [save, noRoom, end] = [new Label(), new Label(), new Label()];
  return [
    [begin, identifyCall("enter", environment.kernel), onlyExec(end)],
    rules.map(({ scope }) => {
      const outside = new Label();
      return [requireScope(scope, environment, outside, noRoom), jump(save), outside];
    }),
    jump(end),
    [save, saveCall(calls, environment.kernel, noRoom), jump(end)],
    [noRoom, status.count("skipped")],
    [end, mov("r0", 0), exit()],
  ];
}
