import { backendNames } from "../../../counting/backend.ts";
import { keyIdentity } from "../../../counting/cells.ts";
import type { Key } from "../../../counting/counter.ts";
import { BASELINE_VERSION, type Baseline } from "../baseline.ts";
import { MAX_RUNS, type Spread } from "../spread.ts";
import type { Value } from "../../../query/value.ts";
import { countingFields, countingIn, expressionsIn, placesIn, probesIn } from "../../user-files/counting-fields.ts";
import { openDocument, type Entry } from "../../user-files/entry.ts";
import type { Places } from "../../user-files/places.ts";

function keyValueIn(entry: Entry): Value {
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

export function readBaseline(path: string): Baseline & { places: Places } {
  const top = openDocument(path, "baseline", BASELINE_VERSION);
  const members = top.members();
  if (["schema", "max", "min", "tolerance"].some((name) => members.has(name))) {
    const kind = members.has("schema") ? "a report" : "a budget";
    throw top.error(`this is ${kind}, not a baseline`, "make one with hitctl run --save-baseline FILE");
  }
  const fields = top.fields(["version", ...countingFields, "backend", "exact", "runs", "rows"]);
  const probes = probesIn(top.required(fields.probes, "probes"));
  const by = expressionsIn(top.required(fields.by, "by"));
  return {
    counting: { ...countingIn(fields), probes, by },
    places: placesIn(fields),
    backend: fields.backend?.choice(backendNames),
    exact: fields.exact?.boolean() ?? true,
    runs: fields.runs?.integer({ min: 1, max: MAX_RUNS }) ?? 1,
    rows: rowsIn(top.required(fields.rows, "rows"), by),
  };
}
