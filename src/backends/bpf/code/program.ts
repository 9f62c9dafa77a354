/** Puts together the program that runs a hook's rules. */
import { exit, jump, Label, mov, type Listing } from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { type EventGroup, readsUserStrings } from "../probes/hook-plan.ts";
import { swapsBlindly, type Hook } from "../probes/hook.ts";
import { WORD, type Labels } from "../maps/rows.ts";
import { ENABLE_FLAGS, type ControlMap } from "../maps/control-map.ts";
import { ExpressionCode } from "./expression.ts";
import { begin, fitsOnStack, SCRATCH, withScratchOnStack, zero, type Environment } from "./frame.ts";
import { requireScope } from "./scope.ts";
import type { Hit } from "./actions.ts";
import { fetchArguments, saveCall, type SavedCallMaps, takeUpCall } from "./syscall-frame.ts";
import { deferCall, deferForRule, resumeForRule } from "./deferred-calls.ts";
import { termsOf } from "../../../query/plan.ts";
import { jumpIfReturning, jumpIfTooDeep, requireOwnLink, requireReturn } from "./returns.ts";
import { rowNeedsStart } from "../../../query/pairing.ts";
import type { RowStacks } from "./row.ts";
import type { ProgramRule } from "./rule.ts";
import { PairedRule } from "./paired-rule.ts";
import { jumpIfUnpaired } from "./starts.ts";
import { identifySite, loadLabel, jumpToGroup } from "./event-table.ts";

/** What all the programs of one counter or notifier use. */
export interface SharedMaps {
  control: ControlMap;
  labels: Labels;
  deferredCounts: BpfMap;
  /** Made when a program first needs it. */
  openCalls(): BpfMap;
  stacks?: RowStacks;
}

export interface ProgramSpec extends SharedMaps, SavedCallMaps {
  hook: Hook;
  /** Several rules share a program only to coalesce their hits. */
  rules: ProgramRule[];
}

function argumentsUsed(groups: readonly EventGroup[]): number[] {
  const sources = groups.flatMap(termsOf).map((term) => term.op === "field" && term.field.source);
  return [...new Set(sources.filter((source) => typeof source === "number"))];
}

/** A program on a perf event that returns 0 takes the hit away from everyone else's perf events. */
export const resultOf = (hook: Hook): number => Number(hook.kind === "tracepoint" || ("multi" in hook && !hook.multi));

type GroupCode = (code: ExpressionCode, done: Label) => Listing;

/** The program that runs `spec.rules` on each hit of `spec.hook`. */
export class ProgramCode {
  private readonly end = new Label();
  private readonly skipped = new Label();
  private readonly tryLater = new Label();
  /** Code that finds a scratch area kept in a map. It is filled in last, when the size of the scratch area is known. */
  private readonly findScratch: Listing[] = [];

  constructor(
    private readonly spec: ProgramSpec,
    private readonly environment: Environment,
  ) {}

  generate(): Listing {
    const { hook, rules, control } = this.spec;
    const body = [
      hook.kind === "uprobe" && hook.session && this.beginSession(),
      rules.length > 1 ? this.coalescedRules() : rules.map((rule) => this.onlyRule(rule)),
      jump(this.end),
      this.defer(),
    ];
    const { size } = this.environment.scratch;
    // The verifier would follow every combination of what coalescing rules left on the stack.
    const isOnStack = rules.length === 1 && fitsOnStack(size);
    // Only at a uprobe can another task run the same program on this CPU before this run has ended.
    const kind = hook.kind === "uprobe" ? "per-task" : "per-cpu";
    if (!isOnStack) this.findScratch.push(this.environment.findScratchMap(kind, this.skipped));
    return [
      begin,
      hook.kind === "syscall" && takeUpCall(this.spec, this.environment, this.end, this.skipped),
      swapsBlindly(hook) ? requireOwnLink(this.environment, this.end) : identifySite(hook),
      [isOnStack ? withScratchOnStack(size, body) : body, jump(this.end)],
      [this.skipped, control.count("skipped")],
      [this.end, mov("r0", resultOf(hook)), exit()],
    ];
  }

  /** The program for the entries of calls whose return the kernel follows: it counts those that lie too deep for that. */
  generateDepthCheck(): Listing {
    const { hook, control } = this.spec;
    return [
      // A child that shares a followed process's memory enters the probe, but has no link of its own for the return.
      [begin, requireOwnLink(this.environment, this.skipped), this.enterCall(this.end)],
      [this.skipped, control.count("skipped")],
      [this.end, mov("r0", resultOf(hook)), exit()],
    ];
  }

  private enterCall(unwanted: Label): Listing {
    const wanted = new Label();
    const tests = this.spec.rules.map((rule) => {
      const next = new Label();
      return [this.admit(rule, next), jump(wanted), next];
    });
    return [tests, jump(unwanted), wanted, jumpIfTooDeep(this.environment, this.skipped), jump(this.end)];
  }

  /** Goes on only at a return. At an entry, a result of 1 has the kernel leave the return address alone. */
  private beginSession(): Listing {
    const [returning, unwanted] = [new Label(), new Label()];
    return [
      [jumpIfReturning(this.environment, returning), this.enterCall(unwanted)],
      [unwanted, mov("r0", 1), exit(), returning],
    ];
  }

  private onlyRule(rule: ProgramRule): Listing {
    const { skipped, environment } = this;
    const { starts } = rule;
    const paired = starts && new PairedRule({ ...rule, starts }, this.spec.control, environment);
    if (paired && starts.keeps) return this.eachGroup(rule, this.findScratch, (code) => paired.keep(code), paired);
    const setUp = [this.findScratch, rule.action.prepare?.(skipped) ?? false];
    const generate: GroupCode = (code, done) => [
      paired?.take(code, { done, skipped }) ?? false,
      this.count(rule, code, done),
    ];
    return this.eachGroup(rule, setUp, generate, paired);
  }

  private coalescedRules(): Listing {
    const { rules } = this.spec;
    const cells = rules.map(() => this.environment.scratch.allocate(WORD));
    const waiting = this.environment.phase === "enter" ? rules.filter(({ plan }) => readsUserStrings(plan)) : [];
    return [
      this.findScratch,
      cells.map((slot) => zero(SCRATCH, slot, WORD)),
      rules[0]?.action.prepare?.(this.skipped) ?? false,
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
        return [this.admit(rule, done), deferForRule(deferredCounts, rule.enableFlag ?? 0, done), done];
      }),
    ];
  }

  /** Goes on only if the rule wants the hit. */
  private admit(rule: ProgramRule, unwanted: Label, paired?: PairedRule): Listing {
    const admission = this.requireSwitchesAndScope.bind(this);
    const label = loadLabel(rule.plan, this.spec.labels, this.environment, unwanted);
    return [label, paired ? paired.admit(admission, unwanted) : admission(rule, unwanted)];
  }

  private requireSwitchesAndScope({ enableFlag, scope }: ProgramRule, unwanted: Label): Listing {
    const { environment, skipped } = this;
    const { control, deferredCounts } = this.spec;
    const isRetry = environment.phase === "retry";
    return [
      enableFlag !== undefined && control.admit(isRetry ? [enableFlag] : ["enabled", enableFlag], unwanted),
      isRetry
        ? resumeForRule(deferredCounts, enableFlag ?? 0, unwanted)
        : requireScope(scope, environment, unwanted, skipped),
    ];
  }

  private fetchArguments({ plan }: ProgramRule): Listing {
    const { phase, kernel } = this.environment;
    const wanted = argumentsUsed(plan.groups);
    return phase !== undefined && wanted.length > 0 && fetchArguments(wanted, phase, kernel);
  }

  /** Runs `setUp`, then what `generate` makes for the hit's group, if the rule wants the hit. */
  private eachGroup(rule: ProgramRule, setUp: Listing, generate: GroupCode, paired?: PairedRule): Listing {
    const { environment, skipped } = this;
    const { groups, hook } = rule.plan;
    const { openCalls, control } = this.spec;
    // A rule may follow one function's calls for its starts and for its ends.
    const enableFlag = (rule.enableFlag ?? 0) + (rule.starts?.keeps ? ENABLE_FLAGS : 0);
    const done = new Label();
    const starts = groups.map(() => new Label());
    return [
      this.admit(rule, done, paired),
      hook.kind === "uprobe" &&
        requireReturn({ hook, openCalls, control, enableFlag, notAReturn: done, skipped }, environment),
      setUp,
      this.fetchArguments(rule),
      jumpToGroup(rule.plan, this.spec.labels, environment, starts),
      groups.map((group, i) => [
        starts[i] ?? false,
        environment.scratch.scoped(() => generate(new ExpressionCode(environment, group), done)),
        jump(done),
      ]),
      done,
    ];
  }

  private count(
    { action, starts }: ProgramRule,
    code: ExpressionCode,
    done: Label,
    coalescing?: Hit["coalescing"],
  ): Listing {
    const { filter } = code.group;
    const { control } = this.spec;
    const [passed, unreadable, unpaired] = [new Label(), new Label(), new Label()];
    const mayWait = this.environment.phase === "enter" && !coalescing && !starts;
    return [
      code.readStrings(mayWait ? this.tryLater : undefined),
      filter !== undefined && code.branch(filter, { yes: passed, no: done, unknown: unreadable }),
      [passed, starts !== undefined && rowNeedsStart(code.group) && jumpIfUnpaired(unpaired)],
      [action.consume({ code, unreadable, done, coalescing }), jump(done)],
      [unreadable, starts !== undefined && jumpIfUnpaired(unpaired), control.count("unreadable"), jump(done)],
      [unpaired, control.count("unpaired")],
    ];
  }
}
