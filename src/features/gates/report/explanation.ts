/** What `--explain` found: in words, as a table and in JSON. */
import { groupBy } from "../../../common/collections.ts";
import { caveatCodes, isExact } from "../../../counting/caveats.ts";
import { keyText } from "../../../counting/selection.ts";
import type { BackendName } from "../../../counting/backend.ts";
import { keyMembers, type KeyJson } from "../../../output/json.ts";
import { exactnessJson, type Exactness } from "../../../output/json-members.ts";
import { table, type Column, type Table } from "../../../output/report.ts";
import { unitText } from "../../../output/units.ts";
import type { Explained, Explanation, RankedSource } from "../explain/growth.ts";
import { LINE } from "../explain/sources.ts";

/** `exact` and `caveats` are those of the run that found the sources. */
export interface ExplanationJson extends Exactness {
  backend?: BackendName;
  /** Why there are no sources, or why they may be off. */
  problem?: string;
  keys: (Partial<KeyJson> & Omit<Explained, "key">)[];
}

const ROWS_OF_EACH_KIND = 3;
const MAX_KEYS_IN_TABLE = 12;
const MAX_LEADERS = 5;

export function explanationJson({ backend, caveats, problem, keys }: Explanation): ExplanationJson {
  const { exact } = exactnessJson(caveats);
  const explained = keys.map(({ key, ...rest }) => ({ ...(key && keyMembers(key)), ...rest }));
  return { backend, exact: exact && problem === undefined, caveats, problem, keys: explained };
}

export const subjectText = ({ key, glob = "" }: Pick<Explained, "key" | "glob">): string => (key ? keyText(key) : glob);

const callerText = ({ source, via = [], comm }: RankedSource): string =>
  `${[source, ...via].join(" < ")}${comm === undefined ? "" : `, in ${comm}`}`;

const growthText = ({ value, baseline }: RankedSource): string | undefined =>
  baseline === undefined ? undefined : baseline === null ? `up to +${value}` : `+${value - baseline}`;

const amountText = (source: RankedSource): string => growthText(source) ?? String(source.value);

/** The first `most` of each kind, each with the words for it. */
const described = ({ callers, paths }: Explained, most?: number): (RankedSource & { text: string })[] => [
  ...callers.slice(0, most).map((caller) => ({ ...caller, text: `from ${callerText(caller)}` })),
  ...paths.slice(0, most).map((path) => ({ ...path, text: `on ${path.source}` })),
];

export const sourceLines = (one: Explained): string[] =>
  described(one).map((source) => `${amountText(source)} ${source.text}`);

const hasLine = ({ source }: RankedSource): boolean => LINE.test(source);

/**
 * For the end of the log: each caller with the keys that it added to. An extra process makes dozens of keys rise, so
 * where some callers have a line, only those are given.
 */
export function leadingCallers({ keys }: Explanation): string[] {
  const all = keys.flatMap((one) => one.callers.slice(0, 1).map((caller) => ({ caller, subject: subjectText(one) })));
  const placed = all.filter(({ caller }) => hasLine(caller));
  return Array.from(
    groupBy(placed.length > 0 ? placed : all, ({ caller }) => callerText(caller)),
    ([text, same]) => {
      const amounts = same.slice(0, MAX_LEADERS).map(({ caller, subject }) => `${amountText(caller)} ${subject}`);
      return `from ${text}: ${amounts.join(", ")}${same.length > MAX_LEADERS ? ", and more" : ""}`;
    },
  ).slice(0, MAX_LEADERS);
}

/** What the reader must know to trust the sources. */
export function explanationNotes({ caveats, problem, keys }: Explanation): string[] {
  const faults = caveats.filter(({ code }) => caveatCodes[code].inexact).map(({ message }) => message);
  const unexplained = keys.filter((one) => sourceLines(one).length === 0).map(subjectText);
  return [
    ...(problem === undefined ? [] : [keys.length === 0 ? `cannot explain: ${problem}` : problem]),
    ...(isExact(caveats) ? [] : [`the count by caller is inexact: ${faults.join("; ")}`]),
    ...(unexplained.length > 0 ? [`the count by caller did not show the rise again in ${unexplained.join(", ")}`] : []),
  ];
}

type SourceRow = RankedSource & { subject: string; text: string };

export const explanationSummary = (explanation: Explanation | undefined): string[] =>
  explanation && explanation.keys.length > MAX_KEYS_IN_TABLE
    ? [`the sources of ${MAX_KEYS_IN_TABLE} of ${explanation.keys.length} failures are shown; JSON and JUnit have more`]
    : [];

/** The keys whose largest caller has a line come first. */
export function explanationTable({ keys, unit }: Explanation): Table {
  const isPlaced = ({ callers }: Explained): number => Number(callers.slice(0, 1).some(hasLine));
  const shown = keys.toSorted((a, b) => isPlaced(b) - isPlaced(a)).slice(0, MAX_KEYS_IN_TABLE);
  const rows = shown.flatMap((one) =>
    described(one, ROWS_OF_EACH_KIND).map((source) => ({ ...source, subject: subjectText(one) })),
  );
  const growth: Column<SourceRow> = { title: "growth", kind: "number", value: growthText };
  const statistics = (["sum", "max"] as const).map((title): Column<SourceRow> => ({
    title,
    kind: "count",
    value: (row) => row[title],
    shown: (row) => (unit ? unitText(row[title] ?? 0, unit) : row[title]),
  }));
  return table(rows, [
    { title: "key", value: ({ subject }) => subject },
    { title: "value", kind: "count", value: ({ value }) => value },
    ...(rows.some(({ baseline }) => baseline !== undefined) ? [growth] : []),
    ...(rows.some((row) => row.sum !== undefined) ? statistics : []),
    { title: "source", kind: "prose", value: ({ text }) => text },
  ]);
}
