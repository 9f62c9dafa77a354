/** The generic perf events, under perf(1)'s names. */

export const PerfType = { HARDWARE: 0, SOFTWARE: 1, TRACEPOINT: 2 } as const;

/** The members of perf_event_attr that say what to count. */
export interface EventCode {
  type: number;
  config: number | bigint;
  config1?: bigint;
  config2?: bigint;
}

export interface PerfEvent extends EventCode {
  name: string;
  /** It was given by its number, which nothing can check. */
  isCoded?: boolean;
  /** Where the cores differ: its code on each CPU that has it, and whether some online CPU has not. */
  byCpu?: ReadonlyMap<number, EventCode>;
  isPartial?: boolean;
}

export const codeOf = ({ type, config, config1 = 0n, config2 = 0n }: EventCode): Required<EventCode> => ({
  type,
  config,
  config1,
  config2,
});

/** The number of a raw event, `r11` or `r0x11`. It must have a digit, or `read` would be one. */
export function rawCodeIn(name: string): bigint | undefined {
  const digits = /^r(?=.*\d)(?:0x)?([\da-fA-F]+)$/.exec(name)?.[1];
  return digits === undefined ? undefined : BigInt(`0x${digits}`);
}

/** Splits at the commas that are not among the terms of a `PMU/TERM,TERM/`. */
export function splitEvents(list: string): string[] {
  const parts = [""];
  for (const [piece] of list.matchAll(/\b\w+\/[\w=,-]*\/|[^]/g)) {
    if (piece === ",") parts.push("");
    else parts.push(`${parts.pop()}${piece}`);
  }
  return parts;
}

/** Each list is in the order of its `config` numbers. A dash is no event. */
const hardwareEvents = `cycles instructions cache-references cache-misses branches branch-misses bus-cycles
  stalled-cycles-frontend stalled-cycles-backend ref-cycles`.split(/\s+/);

export const softwareEvents = `cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults
  major-faults alignment-faults emulation-faults - - cgroup-switches`.split(/\s+/);

const eventAliases = new Map([
  ["cpu-cycles", "cycles"],
  ["branch-instructions", "branches"],
  ["faults", "page-faults"],
  ["cs", "context-switches"],
  ["migrations", "cpu-migrations"],
]);

const numbered = (names: readonly string[], type: number): PerfEvent[] =>
  names.map((name, config) => ({ name, type, config })).filter(({ name }) => name !== "-");

export const knownEvents = (): PerfEvent[] => [
  ...numbered(hardwareEvents, PerfType.HARDWARE),
  ...numbered(softwareEvents, PerfType.SOFTWARE),
];

export const findEvent = (name: string): PerfEvent | undefined =>
  knownEvents().find((event) => event.name === (eventAliases.get(name) ?? name));
