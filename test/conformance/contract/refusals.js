/** The cases that a back end refuses with UNSUPPORTED: a part of the error's message, and the limit behind it. */
const stringKeys = /cut or unreadable key/;
const errorCounters = /^error counters:/;

export const refusals = {
  bpf: [],
  ptrace: [
    {
      cases: /^(?!zeros: run )/,
      message: /cannot keep named counters/,
      limit: "A tracer must stay to serve every stop, so nothing outlives run. The registry says so.",
    },
  ],
  perf: [
    { cases: stringKeys, message: /comm/, limit: "The kernel keeps one total for each event and CPU." },
    { cases: errorCounters, message: /keep notifiers/, limit: "The registry gives perf no notifiers." },
  ],
  ust: [{ cases: stringKeys, message: /path|by event/, limit: "An event gets its counter slot before any hit." }],
  lttng: [
    { cases: stringKeys, message: /filename|by event/, limit: "An event gets its counter index before any hit." },
  ],
};
