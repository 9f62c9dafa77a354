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
  workload,
} from "./parts.mjs";

const changes = ["rose", "appeared", "fell", "vanished"];

const limit = object({
  kind: oneOf("max", "min"),
  glob: string,
  limit: integer,
  value: about("The sum of the matching rows, in the run that came off worst.", integer),
  matched: about("How many rows matched.", natural),
  undecided: about("What rows with an unreadable or cut key would add against the limit, if they matched.", integer),
  passed: boolean,
});

const change = object({
  key: values,
  change: oneOf(...changes),
  baseline: object({ value: integer, min: integer, max: integer }),
  value: integer,
  allowed: about("The most that passes; null if anything does.", nullable(integer)),
  passed: boolean,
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

const spread = optional({ min: about("Over several runs.", integer), max: about("Over several runs.", integer) });

export default {
  run: answer({
    ...counts([{ key: values, "cpu?": cpu, ...spread }]),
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
    rows: list(object({ key: values, value: integer, ...spread })),
  }),
};
