/** The frames of `hitctl tprof top`. */
import {
  statisticNames,
  type LiveRow,
  type Profile,
  type ProfileStatus,
  type Statistics,
  type SamplingBackend,
} from "../../../counting/sampler.ts";
import { plainColumns } from "../../../output/columns.ts";
import { printable } from "../../../output/escape.ts";
import { totalsJson, countsTable, eventLabel, type EventJson, type TotalsJson } from "./status.ts";
import { table, type Column, type Report, type Table } from "../../../output/report.ts";
import type { ScreenSize } from "../../../output/screen.ts";
import type { ShareJson } from "./analysis.ts";
import { type Exactness, exactnessJson } from "../../../output/json-members.ts";

const MIN_SYMBOL_WIDTH = 32;
/** The width of all columns before the symbol, and that of each CPU's column. */
const LEADING_WIDTH = 26;
const CPU_WIDTH = 8;

type RowJson = ShareJson & { cpus: { cpu: number; samples: number }[] };

export interface TopJson extends Exactness, Statistics {
  backend: SamplingBackend;
  events: (EventJson & { samples: number })[];
  counts?: TotalsJson["rows"];
  samples: number;
  rows: RowJson[];
}

interface Line {
  name: string;
  kernel: boolean;
  samples: number;
  byCpu: Map<number, number>;
}

function addTo<Key>(lines: Map<Key, Line>, key: Key, name: string, row: LiveRow): void {
  const line = lines.get(key) ?? { name, kernel: row.kernel, samples: 0, byCpu: new Map<number, number>() };
  lines.set(key, line);
  line.samples += row.samples;
  line.byCpu.set(row.cpu, (line.byCpu.get(row.cpu) ?? 0) + row.samples);
}

const busiestFirst = (lines: Map<unknown, Line>): Line[] =>
  [...lines.values()].sort((a, b) => b.samples - a.samples || (a.name < b.name ? -1 : 1));

const shorten = (name: string, width: number): string =>
  name.length > width ? `${name.slice(0, width - 1).replace(/[\ud800-\udbff]$/, "")}…` : name;

export class TopView {
  private readonly symbols = new Map<string, Line>();
  private readonly events = new Map<number, Line>();
  private readonly modes = new Map<boolean, Line>();
  private total = 0;
  private previous: ProfileStatus;

  constructor(
    private profile: Profile,
    readonly settings: { accumulate: boolean; counters: boolean },
  ) {
    this.previous = profile.status;
  }

  /** Takes one interval's samples, and the status at its end. */
  update(rows: readonly LiveRow[], status: ProfileStatus): void {
    if (!this.settings.accumulate) this.clear();
    this.previous = this.profile.status;
    this.profile = { ...this.profile, status };
    const labels = status.events.map(eventLabel);
    for (const row of rows) {
      const { symbol, kernel, counter } = row;
      addTo(this.symbols, `${kernel} ${symbol}`, symbol, row);
      addTo(this.events, counter, labels[counter] ?? `#${counter}`, row);
      addTo(this.modes, kernel, kernel ? "in-kernel" : "userland", row);
      this.total += row.samples;
    }
  }

  clear(): void {
    for (const lines of [this.symbols, this.events, this.modes]) lines.clear();
    this.total = 0;
  }

  report(): Report<TopJson> {
    const { backend, status } = this.profile;
    const { caveats } = status;
    const rowJson = ({ name, kernel, samples, byCpu }: Line): RowJson => ({
      symbol: name,
      kernel,
      samples,
      percentage: (100 * samples) / this.total,
      cpus: [...byCpu].sort(([a], [b]) => a - b).map(([cpu, count]) => ({ cpu, samples: count })),
    });
    return {
      json: () => ({
        backend,
        ...exactnessJson(caveats),
        events: status.events.map((event, i) => ({ counter: i, ...event, samples: this.events.get(i)?.samples ?? 0 })),
        ...status.statistics,
        counts: this.settings.counters ? totalsJson(this.counterDeltas()).rows : undefined,
        samples: this.total,
        rows: busiestFirst(this.symbols).map(rowJson),
      }),
      tables: () => [...this.summaryTables(), this.symbolTable(busiestFirst(this.symbols), Infinity)],
      notes: [`${this.statusLine()} (${backend})`],
      caveats,
    };
  }

  /** `bold` and `warn` colour a line. */
  frame({ columns, rows }: ScreenSize, style: Record<"bold" | "warn", (text: string) => string>): string[] {
    const { backend, status } = this.profile;
    const linesOf = (content: Table): string[] =>
      [...plainColumns(content)]
        .join("")
        .split(/^/m)
        .map((line, i) => (i === 0 ? style.bold(line.trimEnd()) : line.trimEnd()));
    const mode = this.settings.accumulate ? "  [accumulating]" : "";
    const keys = "a accumulate  c counters  z clear  q quit";
    const head = [
      `${style.bold(`tprof top (${backend})`)}  ${new Date().toTimeString().slice(0, 8)}${mode}  ${keys}`,
      this.statusLine(),
      ...status.caveats.map(({ message }) => style.warn(printable(message))),
      "",
      ...this.summaryTables().flatMap((content) => [...linesOf(content), ""]),
    ];
    const width = Math.max(MIN_SYMBOL_WIDTH, columns - LEADING_WIDTH - CPU_WIDTH * status.counts.length);
    const shown = busiestFirst(this.symbols).slice(0, Math.max(1, rows - head.length - 1));
    return [...head, ...linesOf(this.symbolTable(shown, width))];
  }

  private statusLine(): string {
    const parts = statisticNames.map((name) => {
      const value = this.profile.status.statistics[name];
      const rise = value - this.previous.statistics[name];
      return `${name}:${value}${rise > 0n ? `(+${rise})` : ""}`;
    });
    return parts.join(" ");
  }

  private counterDeltas(): ProfileStatus {
    const { status } = this.profile;
    const counts = status.counts.map(({ cpu, values }, i) => ({
      cpu,
      values: values.map((value, counter) => value - (this.previous.counts[i]?.values[counter] ?? 0n)),
    }));
    return { ...status, counts };
  }

  private summaryTables(): Table[] {
    const lines = [this.events, this.modes].flatMap(busiestFirst);
    const totals = this.lineTable(lines, [{ title: "total", value: ({ name }) => name }]);
    return this.settings.counters ? [countsTable(this.counterDeltas()), totals] : [totals];
  }

  private symbolTable(lines: Line[], width: number): Table {
    return this.lineTable(lines, [
      { title: "mode", value: ({ kernel }) => (kernel ? "k" : "u") },
      { title: "symbol", value: ({ name }) => shorten(name, width) },
    ]);
  }

  private lineTable(lines: Line[], names: Column<Line>[]): Table {
    const cpus = this.profile.status.counts.map(({ cpu }): Column<Line> => ({
      title: `cpu${cpu}`,
      kind: "count",
      value: ({ byCpu }) => byCpu.get(cpu) ?? 0,
    }));
    return table(lines, [
      { title: "rate", kind: "number", value: ({ samples }) => `${((100 * samples) / this.total).toFixed(2)}%` },
      { title: "samples", kind: "count", value: ({ samples }) => samples },
      ...names,
      ...cpus,
    ]);
  }
}
