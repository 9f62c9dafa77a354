import type { StartTable } from "../maps/start-table.ts";
import type { HookPlan } from "../probes/hook-plan.ts";
import type { Pairing } from "../probes/start-record.ts";
import type { Action } from "./actions.ts";
import type { ScopeMaps } from "./scope.ts";

/** One rule's part in the program of one hook. */
export interface ProgramRule {
  plan: HookPlan;
  /** Undefined for a rule that cannot be switched off. */
  enableFlag: number | undefined;
  scope: ScopeMaps;
  action: Action;
  /** For a rule that `keeps` its hits as starts and has no use for its action, or whose hits need such starts. */
  starts?: { pairing: Pairing; table: StartTable; keeps: boolean };
}
