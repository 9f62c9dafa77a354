import {
  about,
  answer,
  backend,
  boolean,
  exactness,
  hexadecimal,
  list,
  natural,
  nullable,
  number,
  object,
  statistics,
  string,
  time,
  wideNatural,
  workload,
} from "./parts.mjs";

const event = {
  counter: natural,
  name: string,
  user: boolean,
  kernel: boolean,
  period: about("Events for each sample; null if it only counts, or the driver chooses.", nullable(wideNatural)),
};

const heading = { backend, running: boolean, ...exactness, events: list(object({ ...event, running: boolean })) };

const sampling = {
  ...heading,
  ...statistics,
  filtered: about("Samples of other processes that were left out.", natural),
  file: nullable(string),
  record_size: natural,
  started_at: time,
};

const total = { counter: natural, event: string, value: wideNatural };
const perCpu = list(object({ cpu: natural, ...total }));
const counted = { totals: list(object(total)), rows: perCpu };
const share = { symbol: string, samples: natural, percentage: number, kernel: boolean };

/** With --interval, lines like those of `tprof counts` come before the answer. */
const streamed = (last) => ({
  description: "The answer, which has `workload`; and each interim line before it.",
  anyOf: [answer({ ...last, ...counted, workload }), answer({ ...heading, ...counted })],
});

export default {
  "tprof-info": answer({
    backend,
    version: nullable(natural),
    ident: string,
    hardware: boolean,
    counters: natural,
    cpus: natural,
    record_size: natural,
    default_event: string,
  }),
  "tprof-list": answer({
    backend,
    counters: natural,
    default_event: string,
    events: list(object({ name: string, table: string })),
  }),
  "tprof-start": answer(sampling),
  "tprof-stop": answer(sampling),
  "tprof-stat": answer(sampling),
  "tprof-counts": answer({ ...heading, ...counted }),
  "tprof-monitor": streamed(sampling),
  "tprof-count": streamed(heading),
  "tprof-top": answer({
    backend,
    ...exactness,
    events: list(object({ ...event, samples: natural })),
    ...statistics,
    "counts?": perCpu,
    samples: natural,
    rows: list(object({ ...share, cpus: list(object({ cpu: natural, samples: natural })) })),
  }),
  "tprof-analyze": answer({
    backend: about("Null for a file without metadata.", nullable(string)),
    ...exactness,
    file: string,
    record_size: nullable(natural),
    events: list(string),
    samples: natural,
    rows: list(
      object({
        ...share,
        function: nullable(string),
        object: string,
        address: hexadecimal,
        pid: natural,
        lwp: natural,
        cpu: natural,
        event_samples: list(natural),
      }),
    ),
  }),
};
