/** Counters and notifiers, and the commands that show them all. */
import {
  about,
  answer,
  backend,
  boolean,
  cells,
  cpu,
  either,
  error,
  exactness,
  list,
  natural,
  nullable,
  number,
  object,
  oneOf,
  optional,
  statistics,
  string,
  time,
  token,
  values,
  wide,
} from "./parts.mjs";

const name = string;
const state = oneOf("enabled", "disabled", "lost", "unreachable");
const damaged = { name, state: { const: "damaged" } };
const matched = { "events?": about("How many events the probes matched, where the back end knows.", natural) };

const trigger = {
  token,
  probes: list(string),
  "filter?": string,
  scope: about("Empty for the whole system.", object(optional({ pid: natural, cgroup: string, uid: natural }))),
};

const rule = {
  ...trigger,
  ...optional({
    index: list(string),
    key_template: string,
    sum: string,
    ust_mode: oneOf("counter-events", "notifiers"),
  }),
};

const counter = {
  name,
  state,
  backend,
  enabled: boolean,
  kind: oneOf("keyed", "indexed"),
  ...optional({
    by: list(string),
    max_keys: natural,
    dimensions: list(object({ size: natural, "underflow?": natural, "overflow?": natural })),
  }),
  bitness: oneOf(32, 64),
  global_sum_step: natural,
  coalesce_hits: boolean,
  rules: list(object(rule)),
};

const notifier = {
  name,
  state,
  backend,
  enabled: boolean,
  ...trigger,
  captures: list(string),
  "buffer_size?": natural,
  error_counter: string,
  error_counter_index: natural,
};

const notifierStatus = { ...exactness, delivered: natural, queued: natural, lost: natural, unreadable: natural };
const counterList = answer({ counters: list(either(object(counter), object(damaged))) });
const names = (done) => answer({ [done]: list(string) });
const change = { delta: nullable(wide), rate: about("For each second; null when unknown.", nullable(number)) };
const unread = object({ name, "backend?": backend, error: object(error) });
const unlessGone = about("Null if a notifier was removed during the watch.", nullable(natural));

export default {
  "counter-create": answer({ ...counter, "token?": token, ...matched }),
  "counter-attach": answer({ name, backend, ...rule, ...matched }),
  "counter-detach": answer({ name, detached: list(token) }),
  "counter-read": answer(cells({ cpu })),
  "counter-aggregate": answer(cells()),
  "counter-clear": answer({ name, backend, cleared: about("How many cells.", natural) }),
  "counter-add": answer({ name, index: list(natural), added: wide }),
  "counter-watch": about(
    "Each line of the stream.",
    answer({
      type: { const: "sample" },
      counter: name,
      time,
      interval_seconds: about("Since the sample before; null in the first.", nullable(number)),
      reset: about("The counter was cleared or lowered since the sample before.", boolean),
      ...change,
      ...cells({ "cpu?": cpu, ...change }),
    }),
  ),
  "counter-list": counterList,
  "counter-show": about(
    "With one name, that counter; else a list.",
    either(answer(counter), answer(damaged), counterList),
  ),
  "counter-enable": names("enabled"),
  "counter-disable": names("disabled"),
  "counter-destroy": names("destroyed"),

  "notifier-add": answer({ ...notifier, ...matched }),
  "notifier-list": answer({
    notifiers: list(either(object({ ...notifier, ...optional(notifierStatus) }), object(damaged))),
  }),
  "notifier-watch": about(
    "Each line of the stream. The summary comes last.",
    either(
      object({ type: { const: "hit" }, notifier: name, token, captures: values }),
      object({ type: { const: "lost" }, notifier: name, count: natural }),
      object({
        type: { const: "summary" },
        delivered: natural,
        lost: natural,
        queued: unlessGone,
        ...exactness,
        totals: list(object({ notifier: name, backend, delivered: unlessGone, queued: unlessGone, lost: unlessGone })),
      }),
    ),
  ),
  "notifier-enable": names("enabled"),
  "notifier-disable": names("disabled"),
  "notifier-remove": names("removed"),

  apply: answer({
    dry_run: boolean,
    changed: boolean,
    objects: list(
      object({
        kind: oneOf("counter", "notifier"),
        name,
        "backend?": backend,
        action: oneOf("unchanged", "create", "update", "replace"),
        differences: list(string),
      }),
    ),
  }),
  export: answer({
    counters: list(either(object({ name, enabled: boolean, ...cells() }), unread)),
    notifiers: list(either(object({ name, backend, enabled: boolean, ...notifierStatus }), unread)),
    tprof: about(
      "Null if no profile has been started.",
      either(object({ backend, running: boolean, ...exactness, ...statistics }), object({ error: object(error) }), {
        type: "null",
      }),
    ),
  }),
};
