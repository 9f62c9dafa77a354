import { HITS, parseBound, parseStatisticBound, type Limit } from "../limits.ts";
import type { NoiseRules } from "../noise.ts";
import { countingFields, countingIn, placesIn, type Counting } from "../../user-files/counting-fields.ts";
import { openDocument, type Entry } from "../../user-files/entry.ts";
import type { Places } from "../../user-files/places.ts";
import { noiseFields, rulesIn } from "./noise-fields.ts";

const BUDGET_VERSION = 1;

export interface Budget extends NoiseRules {
  counting: Counting;
  places: Places;
  limits: Limit[];
}

/** A glob has one bound, written as in a flag, or a bound for each of several statistics. */
function boundsIn(entry: Entry): Omit<Limit, "kind" | "glob">[] {
  if (entry.isScalar) return [{ ...entry.parse(parseBound), origin: entry.place }];
  const members = [...entry.members()];
  if (members.length === 0) throw entry.error(`${entry.label} has no value`, "give it one, or remove the line");
  return members.map(([name, bound]) => ({
    ...(name === HITS ? { bound: bound.count() } : bound.parse((text, what) => parseStatisticBound(name, text, what))),
    origin: bound.place,
  }));
}

const limitsIn = (kind: Limit["kind"], entry: Entry | undefined): Limit[] =>
  [...(entry?.members() ?? [])].flatMap(([glob, value]) => boundsIn(value).map((bound) => ({ kind, glob, ...bound })));

export function readBudget(path: string): Budget {
  const top = openDocument(path, "budget", BUDGET_VERSION);
  if (top.members().has("rows")) throw top.error("this is a baseline, not a budget", "give it to --baseline");
  const fields = top.fields(["version", ...countingFields, "max", "min", ...noiseFields]);
  return {
    counting: countingIn(fields),
    places: placesIn(fields),
    limits: [...limitsIn("max", fields.max), ...limitsIn("min", fields.min)],
    ...rulesIn(fields),
  };
}
