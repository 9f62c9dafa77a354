/** The type of each file in schemas/, by its name: a command's words, joined by dashes. */
import type { DecodeJson, DialectJson } from "../../src/commands/abi/index.ts";
import type { ApplyJson } from "../../src/commands/apply.ts";
import type { CalibrateJson } from "../../src/commands/calibrate.ts";
import type { AttachJson, CreateJson, DetachJson } from "../../src/commands/counter/rules.ts";
import type { AddJson, ClearJson } from "../../src/commands/counter/values.ts";
import type { DoctorJson } from "../../src/commands/doctor.ts";
import type { NamesJson } from "../../src/commands/framework/each-object.ts";
import type {
  CounterListJson,
  CounterShowJson,
  NotifierListJson,
} from "../../src/commands/framework/object-reports.ts";
import type { HolderJson } from "../../src/commands/holder.ts";
import type { ListJson } from "../../src/commands/list.ts";
import type { NotifierAddJson } from "../../src/commands/notifier.ts";
import type { RecordJson } from "../../src/commands/record.ts";
import type { EventListJson, InfoJson } from "../../src/commands/tprof/info.ts";
import type { VersionJson } from "../../src/commands/version.ts";
import type { DiffJson } from "../../src/features/diff/report.ts";
import type { BaselineJson } from "../../src/features/gates/files/write-baseline.ts";
import type { GatedJson, SpreadJson } from "../../src/features/gates/report/report.ts";
import type { SampleJson } from "../../src/features/live/rates-report.ts";
import type { ExportJson } from "../../src/features/metrics/report.ts";
import type { AnalyzeJson } from "../../src/commands/tprof/analyze.ts";
import type { EventCountsJson, StatisticsJson, TotalsJson } from "../../src/features/profiler/report/status.ts";
import type { TopJson } from "../../src/features/profiler/report/top.ts";
import type { IntervalJson, TotalJson } from "../../src/features/stat/report.ts";
import type { TraceJson } from "../../src/features/trace/report.ts";
import type { WatchJson } from "../../src/features/watch/report.ts";
import type { CellJson, CountsJson } from "../../src/output/counts.ts";
import type { Ended, Timed } from "../../src/output/json-members.ts";
import type { KeyJson } from "../../src/output/json.ts";
import type { FailureJson } from "../../src/output/messages.ts";

// Adds the member that `jsonDocument` puts first.
type Answer<Json> = { schema: 1 } & Json;

type KeyedJson = Omit<GatedJson, "rows" | "workload"> & { rows: (KeyJson & CellJson & SpreadJson)[] };

// One report serves `run`, `counter read` and `counter aggregate`. Each of them gives only one form of its rows.
export interface Outputs {
  run: Answer<Ended<KeyedJson>>;
  /** The answer, and each interval before it. */
  stat: Answer<TotalJson<KeyedJson> | IntervalJson>;
  diff: Answer<DiffJson>;
  /** Each line of `top -e`. */
  top: Answer<TotalJson<KeyedJson> | IntervalJson>;
  /** Each line of the stream. The summary comes last. */
  trace: TraceJson;
  "counter-read": Answer<CountsJson<Omit<CellJson, "cpu"> & Required<Pick<CellJson, "cpu">>>>;
  "counter-aggregate": Answer<CountsJson<Omit<CellJson, "cpu">>>;
  "counter-create": Answer<CreateJson>;
  "counter-attach": Answer<AttachJson>;
  "counter-detach": Answer<DetachJson>;
  "counter-clear": Answer<ClearJson>;
  "counter-add": Answer<AddJson>;
  /** Each line of the stream. */
  "counter-watch": Answer<SampleJson>;
  "counter-list": Answer<CounterListJson>;
  /** With one name, that counter; else a list. */
  "counter-show": Answer<CounterShowJson>;
  "counter-enable": Answer<NamesJson<"enabled">>;
  "counter-disable": Answer<NamesJson<"disabled">>;
  "counter-destroy": Answer<NamesJson<"destroyed">>;

  "notifier-add": Answer<NotifierAddJson>;
  "notifier-list": Answer<NotifierListJson>;
  /** Each line of the stream. The summary comes last. */
  "notifier-watch": WatchJson;
  "notifier-enable": Answer<NamesJson<"enabled">>;
  "notifier-disable": Answer<NamesJson<"disabled">>;
  "notifier-remove": Answer<NamesJson<"removed">>;

  "tprof-info": Answer<InfoJson>;
  "tprof-list": Answer<EventListJson>;
  "tprof-start": Answer<StatisticsJson>;
  "tprof-stop": Answer<StatisticsJson>;
  "tprof-stat": Answer<StatisticsJson>;
  "tprof-counts": Answer<EventCountsJson>;
  /** The answer, which has `workload` or `elapsed_seconds`; and each interim line before it. */
  "tprof-monitor": Answer<Ended<StatisticsJson & TotalsJson> | Timed<StatisticsJson & TotalsJson> | EventCountsJson>;
  /** The answer, which has `workload`; and each interim line before it. */
  "tprof-count": Answer<Ended<EventCountsJson> | EventCountsJson>;
  "tprof-top": Answer<TopJson>;
  "tprof-analyze": Answer<AnalyzeJson>;

  "abi-decode": Answer<DecodeJson>;
  "abi-show": Answer<DialectJson>;
  apply: Answer<ApplyJson>;
  calibrate: Answer<CalibrateJson>;
  doctor: Answer<DoctorJson>;
  export: Answer<ExportJson>;
  "holder-status": Answer<HolderJson>;
  "holder-stop": Answer<HolderJson>;
  list: Answer<ListJson>;
  record: Answer<RecordJson>;
  version: Answer<VersionJson>;

  /** What any command writes to stderr when it fails under --json. */
  error: Answer<FailureJson>;
  "baseline-file": BaselineJson;
}
