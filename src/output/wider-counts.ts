import type { Row } from "../counting/counter.ts";
import type { CountResult } from "../counting/result.ts";
import { countsTable } from "./counts.ts";
import type { Column, Table } from "./report.ts";

/** The table of counts, with more columns after the value. */
export function widerCountsTable<Wide extends Row>(
  result: Omit<CountResult, "rows"> & { rows: Wide[] },
  added: Column<Wide>[],
): Table {
  const counts = countsTable(result);
  const at = counts.headings.findLastIndex(({ title }) => title === "value") + 1;
  return {
    ...counts,
    headings: counts.headings.toSpliced(at, 0, ...added),
    *rows() {
      const extra = result.rows.map((row) => added.map((column) => column.value(row))).values();
      for (const data of counts.rows()) yield data.toSpliced(at, 0, ...(extra.next().value ?? []));
    },
  };
}
