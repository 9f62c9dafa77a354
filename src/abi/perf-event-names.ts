/** The generic perf events under perf(1)'s names, each list in the order of its `config` numbers. A dash is no event. */
export const hardwareEvents = `cycles instructions cache-references cache-misses branches branch-misses bus-cycles
  stalled-cycles-frontend stalled-cycles-backend ref-cycles`.split(/\s+/);

export const softwareEvents = `cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults
  major-faults alignment-faults emulation-faults - - cgroup-switches`.split(/\s+/);

export const eventAliases = new Map([
  ["cpu-cycles", "cycles"],
  ["branch-instructions", "branches"],
  ["faults", "page-faults"],
  ["cs", "context-switches"],
  ["migrations", "cpu-migrations"],
]);
