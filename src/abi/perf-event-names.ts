/** The generic perf events, under perf(1)'s names. */

export const PerfType = { HARDWARE: 0, SOFTWARE: 1, TRACEPOINT: 2 } as const;

export interface PerfEvent {
  name: string;
  type: number;
  config: number;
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
