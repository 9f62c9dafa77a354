import {
  about,
  answer,
  backend,
  boolean,
  counts,
  cpu,
  integer,
  list,
  natural,
  nullable,
  object,
  oneOf,
  optional,
  string,
  values,
  wide,
  plainValues,
  workload,
} from "./parts.mjs";

const changes = ["rose", "appeared", "fell", "vanished"];

const result = {
  passed: boolean,
  result: about("Undecided where missing hits or unreadable keys could change it.", oneOf("pass", "fail", "undecided")),
};

const limit = object({
  kind: oneOf("max", "min"),
  glob: string,
  limit: wide,
  value: about("The sum of the matching rows, in the run that came off worst.", wide),
  matched: about("How many rows matched.", natural),
  undecided: about("What rows with an unreadable or cut key would add against the limit, if they matched.", wide),
  ...result,
});

const change = object({
  key: values,
  change: oneOf(...changes),
  baseline: object({ value: wide, min: wide, max: wide }),
  value: wide,
  allowed: about("The most that passes; null if anything does.", nullable(wide)),
  ...result,
});

const gate = object({
  passed: about("The command succeeded, and every check held.", boolean),
  exactness: object({ passed: boolean, caveats: about("The codes that make the result inexact.", list(string)) }),
  limits: list(limit),
  "baseline?": object({
    path: string,
    ...Object.fromEntries([...changes, "unchanged"].map((name) => [name, natural])),
    changes: list(change),
  }),
});

const spread = (type) => optional({ min: about("Over several runs.", type), max: about("Over several runs.", type) });

export default {
  run: answer({
    ...counts([{ key: values, "cpu?": cpu, ...spread(wide) }]),
    workload,
    "repeat?": about("With --repeat, each row's value is its median.", object({ requested: natural, runs: natural })),
    "gate?": gate,
    "save_baseline?": object({ path: string, saved: boolean }),
  }),
  "baseline-file": object({
    version: { const: 1 },
    probes: list(string),
    by: list(string),
    ...optional({ filter: string, sum: string, max_keys: natural }),
    backend,
    exact: boolean,
    runs: natural,
    rows: list(object({ key: plainValues, value: integer, ...spread(integer) })),
  }),
};
