import { auditArchitectures } from "../../abi/ptrace.ts";
import type { RunRequest } from "../../counting/backend.ts";
import { expandKeyTemplate } from "../../counting/cells.ts";
import { HitctlError } from "../../common/errors.ts";
import { checkInteger, checkValue } from "../../query/expression/check.ts";
import { parseExpression } from "../../query/expression/parse.ts";
import type { IntegerTerm, Term } from "../../query/expression/typed.ts";
import { noSuchProbe, parseProbe, type Probe, type ProbeOf } from "../../query/probe.ts";
import { syscallEvents, syscallNames, type SyscallEvent, type SyscallField } from "../../query/syscall-events.ts";

/** What to do with a hit of one event. */
export interface Plan {
  filter: IntegerTerm<SyscallField> | undefined;
  key: Term<SyscallField>[];
  sum: IntegerTerm<SyscallField> | undefined;
}

/** One system call of one ABI, and the plans for its two ends. */
export interface Site {
  name: string;
  abi: SyscallEvent["abi"];
  /** Undefined for `unknown`. */
  number: number | undefined;
  entry?: Plan;
  exit?: Plan;
}

type SyscallProbe = ProbeOf<"syscall" | "syscall-exit">;

export const isSyscallProbe = (probe: Probe): probe is SyscallProbe =>
  probe.kind === "syscall" || probe.kind === "syscall-exit";

function syscallProbe(text: string): SyscallProbe {
  const probe = parseProbe(text);
  if (isSyscallProbe(probe)) return probe;
  const other =
    probe.kind === "ust" || probe.kind === "perf"
      ? `${probe.kind} does`
      : "bpf does, as root or with CAP_BPF and CAP_PERFMON";
  throw new HitctlError("UNSUPPORTED", `the ptrace back end sees only system calls, not ${probe.text}`, {
    hint: `--backend ${other}`,
  });
}

function matchedEvents(probe: SyscallProbe): SyscallEvent[] {
  const events = syscallEvents(probe);
  if (events.length === 0) throw noSuchProbe(probe, syscallNames());
  return events;
}

function planner({ shape, rule }: RunRequest): (event: SyscallEvent) => Plan {
  const filter = rule.filter === undefined ? undefined : parseExpression(rule.filter);
  const sum = rule.sum === undefined ? undefined : parseExpression(rule.sum);
  const by = shape.by.map((source) => parseExpression(source));
  const { keyTemplate } = rule;
  return (event) => ({
    filter: filter && checkInteger(filter, event),
    key:
      keyTemplate === undefined
        ? by.map((expression) => checkValue(expression, event))
        : [{ op: "text", value: expandKeyTemplate(keyTemplate, event), type: { kind: "string" } }],
    sum: sum && checkInteger(sum, event),
  });
}

/** Every system call, with a plan where the request counts it. Making it checks the probes and expressions. */
export class Sites {
  private readonly tables = {
    native: new Map<number | undefined, Site>(),
    compat: new Map<number | undefined, Site>(),
  };
  private readonly nativeArchitecture = auditArchitectures[process.arch]?.native;

  constructor(request: RunRequest) {
    const events = request.rule.probes.map(syscallProbe).flatMap(matchedEvents);
    for (const { shortName, abi, number } of syscallEvents({ kind: "syscall", name: "*", text: "syscall:*" })) {
      this.tables[abi].set(number, { name: shortName, abi, number });
    }
    const planFor = planner(request);
    for (const event of events) {
      const site = this.tables[event.abi].get(event.number);
      if (site) site[event.ret ? "exit" : "entry"] ??= planFor(event);
    }
  }

  /** Undefined for an ABI that has no table, as 32-bit Arm has none. */
  find(architecture: number, number: number): Site | undefined {
    const table = architecture === this.nativeArchitecture ? this.tables.native : this.tables.compat;
    return table.get(number) ?? table.get(undefined);
  }

  all(): Site[] {
    return [...this.tables.native.values(), ...this.tables.compat.values()];
  }

  plans(): Plan[] {
    return this.all().flatMap(({ entry, exit }) => [entry, exit].filter((plan) => plan !== undefined));
  }
}
