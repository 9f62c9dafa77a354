/** Errors, and the commands that stand alone. */
import {
  about,
  answer,
  backend,
  boolean,
  error,
  exactness,
  hexadecimal,
  integer,
  list,
  map,
  natural,
  nullable,
  number,
  object,
  string,
  time,
  workload,
} from "./parts.mjs";

const diagnosis = { works: boolean, summary: string, "hint?": string };

const holder = answer({
  running: boolean,
  pid: nullable(natural),
  version: nullable(string),
  started_at: nullable(time),
  holding: about("Null if the holder is of another version.", nullable(list(object({ backend, object: string })))),
  log: list(string),
});

const request = { name: string, number: hexadecimal, direction: string, size: natural, argument: nullable(string) };
const field = object({ name: string, offset: natural, size: natural, type: string });

export default {
  error: about(
    "What any command writes to stderr when it fails under --json.",
    answer({ error: object({ ...error, "excerpt?": string }) }),
  ),
  list: answer({
    probes: list(object({ name: string, backend, fields: list(object({ name: string, type: string })) })),
  }),
  doctor: answer({
    backends: list(
      object({
        name: backend,
        ...diagnosis,
        features: list(object({ name: string, works: boolean, detail: string })),
        versions: map(string),
      }),
    ),
    state: object({ path: string, ...diagnosis }),
  }),
  version: answer({ version: string, node: string, system: string, backends: map(map(string)) }),
  "holder-status": holder,
  "holder-stop": holder,
  calibrate: answer({
    backend,
    rows: list(object({ probe: string, hits: natural, baseline_ns: number, probed_ns: number, added_ns: number })),
  }),
  "abi-show": answer({
    dialect: string,
    requests: list(object(request)),
    structs: list(object({ name: string, size: natural, fields: list(field) })),
    enums: list(object({ name: string, values: map(integer) })),
  }),
  "abi-decode": answer({ number: hexadecimal, requests: list(object({ ...request, dialects: list(string) })) }),
  record: answer({
    backend,
    ...exactness,
    output: string,
    bytes: natural,
    discarded: natural,
    streams: list(object({ cpu: natural, bytes: natural, discarded: natural })),
    "workload?": workload,
  }),
};
