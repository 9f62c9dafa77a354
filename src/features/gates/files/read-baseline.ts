import { backendNames } from "../../../counting/backend.ts";
import { keyIdentity } from "../../../counting/cells.ts";
import type { Key } from "../../../counting/counter.ts";
import { BASELINE_VERSION, type Baseline } from "../baseline.ts";
import { mergedSources, sourceKinds, type KeySources, type Source } from "../explain/sources.ts";
import { platformFields, type Platform } from "../platform.ts";
import { MAX_RUNS, type Spread } from "../spread.ts";
import type { Value } from "../../../query/value.ts";
import { countingFields, countingIn, expressionsIn, placesIn, probesIn } from "../../user-files/counting-fields.ts";
import { openDocument, type Entry } from "../../user-files/entry.ts";
import type { Places } from "../../user-files/places.ts";
import { noiseFields, rulesIn } from "./noise-fields.ts";

export function keyValueIn(entry: Entry): Value {
  if (entry.isNull) return null;
  if (entry.isList) return entry.items().map((frame) => frame.exactText());
  const text = entry.exactText();
  return !entry.isQuoted && /^(?:0|-?[1-9]\d{0,19})$/.test(text) ? BigInt(text) : text;
}

function keyIn(entry: Entry, by: readonly string[]): Key {
  const fields = entry.fields(by);
  return Object.fromEntries(by.map((name) => [name, keyValueIn(entry.required(fields[name], name))]));
}

function spreadIn(row: Entry, by: readonly string[]): Spread {
  const fields = row.fields(["key", "value", "min", "max"]);
  const value = row.required(fields.value, "value").count();
  const min = fields.min?.count() ?? value;
  const max = fields.max?.count() ?? value;
  if (min <= value && value <= max) return { key: keyIn(row.required(fields.key, "key"), by), value, min, max };
  throw row.error(`value ${value} is not between min ${min} and max ${max}`, "change them too, or remove them");
}

function rowsIn(entry: Entry, by: readonly string[]): Spread[] {
  const places = new Map<string, string>();
  return entry.items().map((row) => {
    const spread = spreadIn(row, by);
    const earlier = places.get(keyIdentity(spread.key));
    if (earlier) throw row.error(`this key is given twice, first at ${earlier}`, "keep one of the rows");
    places.set(keyIdentity(spread.key), row.place);
    return spread;
  });
}

function sourceIn(entry: Entry): Source {
  const fields = entry.fields(["source", "via", "comm", "value"]);
  return {
    source: entry.required(fields.source, "source").exactText(),
    via: fields.via?.items().map((frame) => frame.exactText()),
    comm: fields.comm?.exactText(),
    value: entry.required(fields.value, "value").count(),
  };
}

function keySourcesIn(entry: Entry, by: readonly string[]): KeySources {
  const { key, callers, paths } = entry.fields(["key", ...sourceKinds]);
  const sourcesIn = (list: Entry | undefined): Source[] => mergedSources((list?.items() ?? []).map(sourceIn));
  return { key: keyIn(entry.required(key, "key"), by), callers: sourcesIn(callers), paths: sourcesIn(paths) };
}

const platformIn = (entry: Entry): Platform =>
  Object.fromEntries(Object.entries(entry.fields(platformFields)).map(([name, value]) => [name, value.text()]));

export function baselineIn(top: Entry): Baseline & { places: Places } {
  const members = top.members();
  const isBudget =
    ["max", "min"].some((name) => members.has(name)) || (members.has("tolerance") && !members.has("rows"));
  if (isBudget || members.has("schema")) {
    const kind = members.has("schema") ? "a report" : "a budget";
    throw top.error(`this is ${kind}, not a baseline`, "make one with hitctl run --save-baseline FILE");
  }
  const fields = top.fields([
    "version",
    ...countingFields,
    ...noiseFields,
    "backend",
    "platform",
    "exact",
    "runs",
    "rows",
    "sources",
  ]);
  const probes = probesIn(top.required(fields.probes, "probes"));
  const by = expressionsIn(top.required(fields.by, "by"));
  return {
    counting: { ...countingIn(fields), probes, by },
    places: placesIn(fields),
    rules: rulesIn(fields),
    backend: fields.backend?.choice(backendNames),
    platform: fields.platform && platformIn(fields.platform),
    exact: fields.exact?.boolean() ?? true,
    runs: fields.runs?.integer({ min: 1, max: MAX_RUNS }) ?? 1,
    rows: rowsIn(top.required(fields.rows, "rows"), by),
    sources: fields.sources?.items().map((item) => keySourcesIn(item, by)),
  };
}

export const readBaseline = (path: string): Baseline & { places: Places } =>
  baselineIn(openDocument(path, "baseline", BASELINE_VERSION));
