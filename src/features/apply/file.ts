/** The file of `hitctl apply`. Its fields are the flags of `counter create` and `notifier add`. */
import { realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { backendNames, type BackendChoice } from "../../counting/backend.ts";
import type { Dimension, Shape } from "../../counting/counter.ts";
import { parseDimension } from "../../counting/dimension.ts";
import { BUFFER_SIZE_RANGE, checkName, DEFAULT_MAX_KEYS } from "../../common/limits.ts";
import { MAX_U64, parseSize } from "../../common/quantities.ts";
import { candidatesFor, requirementsFor } from "../../objects/choice.ts";
import type { CounterSpec, RuleSpec } from "../../objects/counters.ts";
import { checkNotifier, type NotifierSpec } from "../../objects/notifiers.ts";
import { checkRule, checkShape } from "../../objects/validation.ts";
import { expressionIn, expressionsIn, matchesIn, maxKeysIn, probesIn, sinceIn } from "../user-files/counting-fields.ts";
import { openDocument, type Entry, type Fields } from "../user-files/entry.ts";
import { scopeMembers } from "../../query/scope.ts";
import { scopeIn } from "./scope.ts";

const APPLY_VERSION = 1;
const MAX_OBJECTS = 1024;
const NATURAL = { min: 0, max: Number.MAX_SAFE_INTEGER };

export interface Wanted<Spec> {
  spec: Spec;
  backend: BackendChoice;
  /** Left as it is when the file does not say. */
  enabled: boolean | undefined;
  /** Its file and line. */
  place: string;
}

export interface ApplyFile {
  counters: Wanted<CounterSpec>[];
  notifiers: Wanted<NotifierSpec>[];
}

const objectFields = ["backend", "enabled"] as const;
const eventRuleFields = ["probes", "filter", "since", "match", "token", ...scopeMembers] as const;
const ruleFields = [...eventRuleFields, "index", "key_template", "sum", "ust_mode"] as const;
const shapeFields = ["by", "lines", "max_keys", "stats", "size", "dimensions"] as const;
const counterFields = [...shapeFields, "bitness", "global_sum_step", "coalesce_hits", "rules"] as const;
const notifierFields = ["capture", "lines", "buffer_size", "error_counter", "error_counter_index"] as const;

function dimensionIn(entry: Entry): Dimension {
  if (entry.isScalar) return entry.parse(parseDimension);
  const fields = entry.fields(["size", "underflow", "overflow"]);
  const size = entry.required(fields.size, "size").integer({ ...NATURAL, min: 1 });
  const indexes = { min: 0, max: size - 1 };
  return { size, underflow: fields.underflow?.integer(indexes), overflow: fields.overflow?.integer(indexes) };
}

function shapeIn({ by, lines, max_keys, stats, size, dimensions }: Fields<(typeof shapeFields)[number]>): Shape {
  const [first, second] = [by ?? lines ?? max_keys ?? stats, size, dimensions].filter((entry) => entry !== undefined);
  if (first && second) throw second.error(`${second.label} cannot go with ${first.label}`, "keep one of them");
  if (size) return { kind: "indexed", dimensions: [{ size: size.integer({ ...NATURAL, min: 1 }) }] };
  if (dimensions) return { kind: "indexed", dimensions: dimensions.items().map(dimensionIn) };
  return {
    kind: "keyed",
    by: by ? expressionsIn(by) : ["event"],
    maxKeys: max_keys ? maxKeysIn(max_keys) : DEFAULT_MAX_KEYS,
    stats: stats && expressionIn(stats),
    lines: lines?.boolean() || undefined,
  };
}

const bufferSizeIn = (entry: Entry): number =>
  entry.parse((text, what) => parseSize(text.replace(/(?<=\d)(?:_(?=\d)| (?=[a-z]))/gi, ""), what, BUFFER_SIZE_RANGE));

/** Rules that name a token go first, so that no other rule takes their token or is mistaken for them. */
const tokensFirst = (rules: RuleSpec[]): RuleSpec[] =>
  rules.toSorted((a, b) => Number(a.token === undefined) - Number(b.token === undefined));

class ApplyReader {
  constructor(
    /** Where relative paths start from. */
    private readonly directory: string,
    private readonly defaultBackend: BackendChoice,
  ) {}

  counter(name: string, entry: Entry): Wanted<CounterSpec> {
    const fields = entry.fields([...objectFields, ...counterFields, ...ruleFields]);
    const shape = shapeIn(fields);
    const bitness = fields.bitness?.choice(["32", "64"]) === "32" ? 32 : 64;
    entry.check(() => checkShape(shape, bitness));
    const listed = (fields.rules?.items() ?? []).map((item) => this.rule(item, item.fields(ruleFields), shape));
    const hasOwnRule = ruleFields.some((field) => fields[field]);
    const rules = tokensFirst(hasOwnRule ? [this.rule(entry, fields, shape), ...listed] : listed);
    const largestStep = bitness === 32 ? 2 ** 31 - 1 : NATURAL.max;
    const globalSumStep = fields.global_sum_step?.integer({ min: 0, max: largestStep }) ?? 0;
    const coalesceHits = fields.coalesce_hits?.boolean() ?? false;
    const spec: CounterSpec = { name, shape, bitness, globalSumStep, coalesceHits, rules };
    const wanted = this.wanted(spec, entry, fields);
    entry.check(() => checkName(name));
    const queries = rules.map((rule) => checkRule(rule, shape));
    entry.check(() => candidatesFor(wanted.backend, requirementsFor("counters", ...queries)));
    return wanted;
  }

  notifier(name: string, entry: Entry): Wanted<NotifierSpec> {
    const fields = entry.fields([...objectFields, ...eventRuleFields, ...notifierFields]);
    const spec = {
      name,
      ...this.eventRule(entry, fields),
      captures: fields.capture?.items().flatMap(expressionsIn) ?? [],
      lines: fields.lines?.boolean() || undefined,
      bufferSize: fields.buffer_size && bufferSizeIn(fields.buffer_size),
      errorCounter: fields.error_counter?.parse(checkName),
      errorIndex: fields.error_counter_index?.integer(NATURAL),
    };
    const wanted = this.wanted(spec, entry, fields);
    entry.check(() => candidatesFor(wanted.backend, checkNotifier(spec)));
    return wanted;
  }

  private wanted<Spec>(spec: Spec, { place }: Entry, fields: Fields<(typeof objectFields)[number]>): Wanted<Spec> {
    const backend = fields.backend?.choice(["auto", ...backendNames]) ?? this.defaultBackend;
    return { spec, backend, enabled: fields.enabled?.boolean(), place };
  }

  private eventRule(
    entry: Entry,
    fields: Fields<(typeof eventRuleFields)[number]>,
  ): Pick<RuleSpec, "probes" | "directory" | "filter" | "since" | "match" | "scope" | "token"> {
    const { directory } = this;
    const scope = scopeIn(fields, directory);
    const probes = probesIn(entry.required(fields.probes, "probes"));
    const token = fields.token?.count({ min: 0n, max: MAX_U64 }).toString();
    const { filter, since, match } = fields;
    if (match && !since) throw match.error("match needs since", "name the start's probe, as in since: syscall:openat");
    const pairing = { since: since && sinceIn(since), match: match && matchesIn(match) };
    return { probes, directory, filter: filter && expressionIn(filter), ...pairing, scope, token };
  }

  private rule(entry: Entry, fields: Fields<(typeof ruleFields)[number]>, shape: Shape): RuleSpec {
    const hasOneCell = shape.kind === "indexed" && shape.dimensions.every(({ size }) => size === 1);
    const onlyIndex = hasOneCell ? shape.dimensions.map(() => "0") : undefined;
    const rule = {
      ...this.eventRule(entry, fields),
      index: fields.index ? expressionsIn(fields.index) : onlyIndex,
      keyTemplate: fields.key_template?.exactText(),
      sum: fields.sum && expressionIn(fields.sum),
      ustMode: fields.ust_mode?.choice(["counter-events", "notifiers"]),
    };
    entry.check(() => checkRule(rule, shape));
    return rule;
  }
}

function objectsIn(entry: Entry | undefined): [string, Entry][] {
  const members = [...(entry?.members() ?? [])];
  if (!entry || members.length <= MAX_OBJECTS) return members;
  throw entry.error(`there are more than ${MAX_OBJECTS} ${entry.label}`, "split the file");
}

/** Checks all that needs neither state nor back end. */
export function readApplyFile(path: string, defaultBackend: BackendChoice): ApplyFile {
  const fields = openDocument(path, "apply file", APPLY_VERSION).fields(["version", "counters", "notifiers"]);
  const reader = new ApplyReader(statSync(path).isFile() ? dirname(realpathSync(path)) : process.cwd(), defaultBackend);
  return {
    counters: objectsIn(fields.counters).map(([name, entry]) => reader.counter(name, entry)),
    notifiers: objectsIn(fields.notifiers).map(([name, entry]) => reader.notifier(name, entry)),
  };
}
