/** What `--json` gave for counts or for `tprof analyze`, of this release or another. Unknown members are passed over. */
import { caveatCodes, isExact, type Caveat, type CaveatCode } from "../../counting/caveats.ts";
import type { Key } from "../../counting/counter.ts";
import { statisticNames } from "../../counting/statistics.ts";
import type { StatisticsJson } from "../../output/statistics.ts";
import { frameLabel } from "../../symbols/addresses/symbolizer.ts";
import { TIMED_OUT_STATUS, type WorkloadEnd } from "../../workload/workload.ts";
import { keyValueIn } from "../gates/files/read-baseline.ts";
import { rulesIn } from "../gates/files/noise-fields.ts";
import { mergedRows } from "../gates/rewrite.ts";
import type { Counting } from "../user-files/counting-fields.ts";
import type { Entry } from "../user-files/entry.ts";
import { steadyRow, type SavedCounts, type SavedRow } from "./saved-counts.ts";

type Members = Map<string, Entry>;

/** A sum of statistics, or of many cells, may pass 64 bits. */
const ANY_SIZE = { min: -(2n ** 128n), max: 2n ** 128n };

const textsIn = (entry: Entry | undefined): string[] | undefined => entry?.items().map((item) => item.exactText());

export const inexactInput: Caveat = { code: "input_inexact", message: "it was saved from an inexact run" };

function caveatsIn(members: Members): Caveat[] {
  const known = (members.get("caveats")?.items() ?? []).flatMap((item) => {
    const [code = "", message = ""] = ["code", "message"].map((name) => item.members().get(name)?.exactText());
    return Object.hasOwn(caveatCodes, code) ? { code: code as CaveatCode, message } : [];
  });
  return members.get("exact")?.boolean() === false && isExact(known) ? [...known, inexactInput] : known;
}

function failureIn(workload: Entry | undefined): WorkloadEnd | undefined {
  if (workload?.members().get("timed_out")?.boolean())
    return { exitCode: null, signal: null, status: TIMED_OUT_STATUS, descendantsRemain: false, timedOut: true };
  const [code, signal] = ["exit_code", "signal"].map((name) => workload?.members().get(name));
  if (!code || code.isNull ? !signal || signal.isNull : code.count() === 0n) return undefined;
  const exitCode = !code || code.isNull ? null : Number(code.count());
  return { exitCode, signal: exitCode === null ? (signal?.text() ?? null) : null, status: 1, descendantsRemain: false };
}

function statisticsIn(entry: Entry): StatisticsJson {
  const members = entry.members();
  const values = statisticNames.map((name) => {
    const one = entry.required(members.get(name), name);
    return [name, one.isNull ? null : name === "mean" ? Number(one.text()) : one.count(ANY_SIZE)];
  });
  return Object.fromEntries(values) as StatisticsJson;
}

function keyIn(row: Entry, members: Members): Key {
  const index = members.get("index")?.items();
  if (index)
    return Object.fromEntries(index.map((part, i) => [index.length === 1 ? "index" : `index${i}`, part.count()]));
  const parts = [...row.required(members.get("key"), "key").members()];
  return Object.fromEntries(parts.map(([name, part]) => [name, keyValueIn(part)]));
}

function countRowIn(row: Entry): SavedRow {
  const members = row.members();
  const value = row.required(members.get("value"), "value").count();
  const [min = value, max = value] = ["min", "max"].map((name) => members.get(name)?.count());
  const stats = members.get("stats");
  return {
    key: keyIn(row, members),
    value,
    min,
    max,
    statistics: stats && { hits: value, values: statisticsIn(stats) },
  };
}

function sampleRowIn(row: Entry): SavedRow {
  const members = row.members();
  const name = row.required(members.get("function"), "function");
  const samples = row.required(members.get("samples") ?? members.get("self"), "samples");
  const label = frameLabel({
    name: name.isNull ? undefined : name.exactText(),
    object: members.get("object")?.exactText() ?? "",
  });
  return steadyRow({ function: label }, samples.count());
}

function countingIn(members: Members, [first]: readonly SavedRow[]): Counting {
  if (members.has("samples")) return { probes: textsIn(members.get("events")), by: ["function"] };
  const counted = members.get("counted")?.members();
  if (!counted) return { by: first && Object.keys(first.key) };
  const [probes, by, match] = ["probes", "by", "match"].map((name) => textsIn(counted.get(name)));
  const [filter, sum, stats, since] = ["filter", "sum", "stats", "since"].map((name) => counted.get(name)?.exactText());
  return { probes, by, match, filter, sum, stats, since, lines: counted.get("lines")?.boolean() };
}

export function resultIn(top: Entry, path: string): SavedCounts {
  const members = top.members();
  const [list, total] = [members.get("rows"), members.get("total") ?? members.get("samples")];
  if (!list || !total) {
    const problem = members.has("error") ? "is the report of an error" : "is not a result with counts";
    throw top.error(`this ${problem}`, "save one with hitctl run --json or --save-baseline, or take a profile");
  }
  const isProfile = members.has("samples");
  const rows = list.items().map(isProfile ? sampleRowIn : countRowIn);
  const listed = rows.reduce((sum, { value }) => sum + value, 0n);
  // A key that was left out would seem to have been 0.
  if (listed !== total.count(ANY_SIZE))
    throw total.error(`its rows add up to ${listed} of its total ${total.text()}`, "save it again without --limit");
  const [counting, end] = [countingIn(members, rows), failureIn(members.get("workload"))];
  const rules = rulesIn({ rewrite: members.get("rewrite") });
  const [selection, elapsed] = ["selection", "elapsed_seconds"].map((name) => members.get(name)?.text());
  const seconds = elapsed === undefined ? undefined : Number(elapsed);
  return {
    path,
    isProfile,
    counting,
    selection,
    seconds,
    rules,
    caveats: caveatsIn(members),
    end,
    rows: mergedRows(rows),
  };
}
