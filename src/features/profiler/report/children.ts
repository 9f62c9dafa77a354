/** The report of `tprof analyze --children`. */
import { plural } from "../../../common/text.ts";
import type { Real } from "../../../output/json-members.ts";
import { table, type Column, type Report } from "../../../output/report.ts";
import { labelText } from "../../../output/stacks/call-tree.ts";
import type { Analysis } from "../analysis/analysis.ts";
import { functionShares, type FunctionShare } from "../analysis/children.ts";
import { analysisHead, samplesNote, type AnalysisHeadJson } from "./analysis.ts";

interface FunctionJson {
  function: string;
  kernel: boolean;
  /** The samples in the function itself. */
  self: number;
  /** Those in it, or in anything that it called. */
  total: number;
  self_percentage: Real;
  total_percentage: Real;
  callers: { function: string; samples: number }[];
}

export interface ChildrenJson extends AnalysisHeadJson {
  rows: FunctionJson[];
}

const CALLERS_IN_TABLE = 3;

function callerLines({ callers, total }: FunctionShare): string[] {
  const lines = callers.map(
    ({ label, samples }) => `${((100 * samples) / total).toFixed(0).padStart(3)}% ${labelText(label)}`,
  );
  const more = callers.length - CALLERS_IN_TABLE;
  return more > 1 ? [...lines.slice(0, CALLERS_IN_TABLE), `     and ${plural(more, "other")}`] : lines;
}

export function childrenReport(analysis: Analysis, limit: number): Report<ChildrenJson> {
  const rows = functionShares(analysis.stacks.tree).slice(0, limit);
  const share = (samples: number): number => (100 * samples) / analysis.samples;
  const columnsOf = (title: "total" | "self"): Column<FunctionShare>[] => [
    {
      title: `${title}%`,
      kind: "number",
      value: (row) => Number(share(row[title]).toFixed(6)),
      shown: (row) => `${share(row[title]).toFixed(2)}%`,
    },
    { title, kind: "count", value: (row) => row[title], priority: 1 },
  ];
  const callers: Column<FunctionShare> = {
    title: "callers",
    value: (row) => row.callers.map(({ label, samples }) => `${labelText(label)} ${samples}`),
    shown: callerLines,
  };
  const rowJson = ({ label, self, total, callers }: FunctionShare): FunctionJson => ({
    ...{ function: labelText(label), kernel: label.kind === "kernel", self, total },
    ...{ self_percentage: share(self), total_percentage: share(total) },
    callers: callers.map((caller) => ({ function: labelText(caller.label), samples: caller.samples })),
  });
  const name: Column<FunctionShare> = { title: "function", value: ({ label }) => labelText(label) };
  return {
    notes: [samplesNote(analysis)],
    json: () => ({ ...analysisHead(analysis), rows: rows.map(rowJson) }),
    tables: () => [table(rows, [...columnsOf("total"), ...columnsOf("self"), name, callers])],
    caveats: analysis.caveats,
  };
}
