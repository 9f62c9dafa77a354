/** Turns a rule into the events to open, and the cell that each event's hits on each CPU go to. */
import { expandKeyTemplate } from "../../counting/cells.ts";
import type { Dimension, Key, Rule, Scope, Shape } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import type { EventField, EventInfo } from "../../query/event.ts";
import { checkInteger, checkValue } from "../../query/expression/check.ts";
import { evaluateInteger, evaluateValue, type Hit } from "../../query/expression/evaluate.ts";
import { parseExpression } from "../../query/expression/parse.ts";
import { subterms, type Term } from "../../query/expression/typed.ts";
import { globMatcher, hasWildcard } from "../../query/glob.ts";
import { noSuchProbe, parseProbe, type Probe } from "../../query/probe.ts";
import { possibleCpuCount } from "../../sys/kernel/cpus.ts";
import { missingEvent } from "./access.ts";
import type { Target } from "./attach.ts";
import { availableEvents, findEvent, isAvailable, knownEvents, type PerfEvent } from "./events.ts";

export type Place = { key: Key } | { index: number[] };

/** Without a place the hits are dropped. */
export interface Route {
  place: Place | undefined;
  amount: bigint;
}

/** One for each possible CPU; undefined where the filter rejects the hits. */
export type Routes = (Route | undefined)[];

export const eventInfo = ({ name }: PerfEvent): EventInfo => ({
  name: `perf:${name}`,
  provider: "perf",
  shortName: name,
  fields: [],
  args: [],
});

export function matchingEvents(probe: Probe): PerfEvent[] {
  if (probe.kind !== "perf") return [];
  const exact = findEvent(probe.name);
  if (exact) return isAvailable(exact) ? [exact] : [];
  const matches = globMatcher(probe.name);
  return knownEvents().filter((event) => matches(event.name) && isAvailable(event));
}

export function parsePerfProbes({ probes }: Rule): Probe[] {
  return probes.map((text) => {
    const probe = parseProbe(text);
    if (probe.kind === "perf") return probe;
    throw new HitctlError("UNSUPPORTED", `the perf back end counts only perf: events, not ${text}`, {
      hint: `count it separately, with --backend ${probe.kind === "ust" ? "ust" : "bpf"}`,
    });
  });
}

/** Each event once. Those in `named` were asked for by name, and not through a glob. */
export function eventsOf(probes: Probe[]): { events: PerfEvent[]; named: Set<string> } {
  const events = new Map<string, PerfEvent>();
  const named = new Set<string>();
  for (const probe of probes) {
    const matched = matchingEvents(probe);
    if (matched.length === 0) {
      const known = findEvent(probe.name);
      const names = availableEvents().map(({ name }) => name);
      throw known ? missingEvent(known) : noSuchProbe(probe, names);
    }
    for (const event of matched) {
      events.set(event.name, event);
      if (!hasWildcard(probe.name)) named.add(event.name);
    }
  }
  return { events: [...events.values()], named };
}

export function targetOf({ pid, cgroup, uid }: Scope): Target {
  if (uid !== undefined || (pid !== undefined && cgroup !== undefined)) {
    throw new HitctlError("UNSUPPORTED", "perf: events take --pid or --cgroup as their scope, and nothing else", {
      hint: "give just one of the two; a user's processes are often the cgroup user.slice/user-UID.slice",
    });
  }
  if (pid !== undefined) return { kind: "process", pid };
  return cgroup === undefined ? { kind: "system" } : { kind: "cgroup", path: cgroup };
}

/** The kernel gives totals by event and CPU, so nothing else about a hit can be known. */
function knowable<T extends Term>(source: string, term: T): T {
  const needsMore = (part: Term): boolean =>
    part.op === "context" ? part.name !== "cpu" : ["comm", "field", "string-at"].includes(part.op);
  if (!subterms(term).some(needsMore)) return term;
  throw new HitctlError("UNSUPPORTED", `perf: events are counted by event and cpu only, not by '${source}'`, {
    hint: "hitctl tprof monitor -e EVENT,=1 samples every hit with its process and address",
  });
}

const unknown = (): null => null;

const hitOn = (cpu: number): Hit<EventField> => ({
  context: () => BigInt(cpu),
  integerField: unknown,
  stringField: unknown,
  comm: unknown,
  stringAt: unknown,
});

function clamp(value: bigint, { size, underflow, overflow }: Dimension): number | undefined {
  if (value < 0n) return underflow;
  return value >= size ? overflow : Number(value);
}

export function routesOf(shape: Shape, rule: Rule, perfEvent: PerfEvent): Routes {
  const event = eventInfo(perfEvent);
  const integer = (source: string, cpu: number): bigint =>
    evaluateInteger(knowable(source, checkInteger(parseExpression(source), event)), hitOn(cpu)) ?? 0n;

  function placeOn(cpu: number): Place | undefined {
    if (shape.kind === "indexed") {
      const index = shape.dimensions.map((dimension, i) => clamp(integer(rule.index?.[i] ?? "0", cpu), dimension));
      return index.every((i) => i !== undefined) ? { index } : undefined;
    }
    if (rule.keyTemplate !== undefined) return { key: { name: expandKeyTemplate(rule.keyTemplate, event) } };
    const valueOf = (source: string): Term => knowable(source, checkValue(parseExpression(source), event));
    return { key: Object.fromEntries(shape.by.map((source) => [source, evaluateValue(valueOf(source), hitOn(cpu))])) };
  }

  return Array.from({ length: possibleCpuCount() }, (_, cpu) => {
    const route = { place: placeOn(cpu), amount: integer(rule.sum ?? "1", cpu) };
    return integer(rule.filter ?? "1", cpu) === 0n ? undefined : route;
  });
}
