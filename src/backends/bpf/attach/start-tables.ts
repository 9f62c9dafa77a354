/** The tables of starts of one rule, and the order in which its starts and ends are attached. */
import { forkCalls, reportsChildReturn } from "../../../abi/ptrace.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import type { TypedTracepoint } from "../kernel.ts";
import { keySizeOf } from "../code/start-values.ts";
import { inheritStart } from "../code/starts.ts";
import { createStartTable, type StartTable } from "../maps/start-table.ts";
import type { HookPlan } from "../probes/hook-plan.ts";
import type { Pairing } from "../probes/start-record.ts";
import type { ProgramGenerator } from "./load.ts";

/**
 * Whether a start is attached before its ends. One hit can be both: under `--since` it must end one pair before it starts
 * the next, and a function that only returns must start first. Probes on code run the newest first, and tracepoints last.
 */
export const goesFirst = ({ hook, pairing }: HookPlan): boolean =>
  pairing?.since !== undefined && ["uprobe", "kprobe", "fentry"].includes(hook.kind);

interface Programs {
  cleanup: Cleanup;
  attachTyped(tracepoint: TypedTracepoint, name: string, generate: ProgramGenerator["generate"]): void;
}

export class StartTables {
  private readonly tables = new Map<Pairing, StartTable>();

  constructor(private readonly attached: Programs) {}

  of({ hook }: HookPlan, pairing: Pairing): StartTable {
    const known = this.tables.get(pairing);
    if (known) return known;
    const table = createStartTable(pairing, keySizeOf(pairing), this.attached.cleanup);
    this.tables.set(pairing, table);
    const timesForks =
      !pairing.since && hook.kind === "syscall" && hook.events.some(({ shortName }) => forkCalls.has(shortName));
    if (timesForks && reportsChildReturn) {
      this.attached.attachTyped("sched_process_fork", "inherit", () => inheritStart(table));
    }
    return table;
  }
}
