/** Where in a rule's program the hits are let in, and starts are kept, taken or thrown away. */
import { jump, Label, type Listing } from "../../../abi/bpf-instructions.ts";
import { staysInProcess } from "../../../query/pairing.ts";
import type { ControlMap } from "../maps/control-map.ts";
import { ExpressionCode } from "./expression.ts";
import type { Environment } from "./frame.ts";
import type { ProgramRule } from "./rule.ts";
import { requireScope } from "./scope.ts";
import { noteScope, StartCode } from "./starts.ts";

/** Code that goes on only if the rule's switches and scope let the hit in. */
export type Admission = (rule: ProgramRule, refused: Label) => Listing;

export class PairedRule {
  private readonly code: StartCode;

  constructor(
    private readonly rule: ProgramRule & Required<Pick<ProgramRule, "starts">>,
    private readonly control: ControlMap,
    private readonly environment: Environment,
  ) {
    const { plan, starts } = rule;
    this.code = new StartCode(starts.pairing, starts.table, plan.hook, control, environment);
  }

  /** A return has its own scope, as when it is not timed. Under `--since` only the start has one. */
  admit(admission: Admission, done: Label): Listing {
    const { code } = this;
    // Starts are kept while the rule is off, for the ends that come once it is on.
    const rule = this.rule.starts.keeps ? { ...this.rule, enableFlag: undefined } : this.rule;
    const { since, by } = code.pairing;
    const [refused, admitted] = [new Label(), new Label()];
    const orElse = (refusal: Listing): Listing => [
      admission(rule, refused),
      jump(admitted),
      refused,
      refusal,
      admitted,
    ];
    const discarding = (): Listing => orElse([code.discard(), jump(done)]);
    if (!since) return rule.starts.keeps ? admission(rule, done) : discarding();
    if (!rule.starts.keeps) return false;
    return by === "thread" ? discarding() : [noteScope(true), orElse(noteScope(false))];
  }

  keep(expressions: ExpressionCode): Listing {
    return [expressions.readStrings(undefined), this.code.keep(expressions)];
  }

  /** Goes on with the start's record in place. */
  take({ group }: ExpressionCode, to: Record<"done" | "skipped", Label>): Listing {
    const { rule, code, control, environment } = this;
    const { since } = code.pairing;
    const { done, skipped } = to;
    const matching = new ExpressionCode(environment, {
      ...group,
      filter: undefined,
      values: [],
      sum: undefined,
      stats: undefined,
    });
    const [unreadable, taken] = [new Label(), new Label()];
    const isEnabled = rule.enableFlag !== undefined && control.admit(["enabled", rule.enableFlag], done);
    // An end with no start tells nothing of the scope, unless the start would have been in its own process.
    const mayBeOurs = (): Listing =>
      since !== undefined && staysInProcess(since) && requireScope(rule.scope, environment, done, skipped);
    return [
      [code.take(matching, { outside: done, unreadable }, mayBeOurs()), jump(taken)],
      [unreadable, mayBeOurs(), isEnabled, control.count("unreadable"), jump(done)],
      [taken, since !== undefined && isEnabled],
    ];
  }
}
