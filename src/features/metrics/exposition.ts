/** Prometheus's text format. */
import { GLOBAL_CPU, type Row } from "../../counting/counter.ts";
import type { CountResult } from "../../counting/result.ts";
import { flattened, type Value } from "../../query/value.ts";
import { printable } from "../../output/escape.ts";

export const EXPOSITION_TYPE = "text/plain; version=0.0.4; charset=utf-8";

export type Series = [labels: string, value: bigint | number | boolean];

/** No string can spell this, because its backslashes are doubled. */
const UNREADABLE = "\\null";
const needsNoEscape = /^[ !#-[\]-~]*$/;

function labelValue(given: Value | number): string {
  const value = flattened(given);
  if (typeof value === "bigint" || typeof value === "number") return `"${value}"`;
  if (value !== null && needsNoEscape.test(value)) return `"${value}"`;
  return `"${printable(value ?? UNREADABLE).replace(/[\\"]/g, "\\$&")}"`;
}

export const labels = (members: Record<string, Value | number | undefined>): string =>
  Object.entries(members)
    .flatMap(([name, value]) => (value === undefined ? [] : `${name}=${labelValue(value)}`))
    .join(",");

export const heading = (name: string, help: string, type: "counter" | "gauge" | "histogram"): string =>
  `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`;

/** A metric without series is left out whole. */
export function* metric(name: string, help: string, series: Iterable<Series>): Iterable<string> {
  let before = heading(name, help, name.endsWith("_total") ? "counter" : "gauge");
  for (const [text, value] of series) {
    yield `${before}${name}${text && `{${text}}`} ${typeof value === "boolean" ? Number(value) : value}\n`;
    before = "";
  }
}

/** hitctl's own labels, those that Prometheus adds, and those that it reserves for histograms and summaries. */
const reservedLabels = ["counter", "backend", "on_cpu", "job", "instance", "le", "quantile"];

/** A label name for each column: `log2(count)` is `log2_count`. No two are the same, nor like one in `common`. */
function labelNames(columns: readonly string[], common: string): string[] {
  const taken = new Set([...reservedLabels, ...(common.match(/\w+(?==")/g) ?? [])]);
  return columns.map((expression) => {
    const snakeCase = expression.replace(/([a-z])([A-Z])/g, "$1_$2").toLowerCase();
    let name = (snakeCase.match(/[a-z\d]+/g) ?? []).join("_");
    while (taken.has(name) || !/^[a-z]/.test(name)) name = `key_${name}`;
    taken.add(name);
    return name;
  });
}

/** Gives a row's labels: `common`, and then one for each part of its key or index. */
export function rowLabeller(
  { columns }: { columns: readonly { name: string }[] },
  common: string,
): (row: Pick<Row, "key" | "index" | "cpu">) => string {
  const names = labelNames(
    columns.map(({ name }) => name),
    common,
  );
  return ({ key, index, cpu }): string => {
    let text = common;
    columns.forEach(({ name }, i) => {
      const value = key ? key[name] : index?.[i];
      if (value !== undefined) text += `,${names[i]}=${labelValue(value)}`;
    });
    return cpu === undefined ? text : `${text},on_cpu="${cpu === GLOBAL_CPU ? "global" : cpu}"`;
  };
}

export function* rowSeries(result: CountResult, common: string): Iterable<Series> {
  const labelsOf = rowLabeller(result, common);
  for (const row of result.rows) yield [labelsOf(row), row.value];
}
