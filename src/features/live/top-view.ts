/** The screen of `hitctl top`. */
import type { ChalkInstance } from "chalk";
import { isExact } from "../../counting/caveats.ts";
import { ascending } from "../../counting/row-order.ts";
import { statisticNames, type StatisticName } from "../../counting/statistics.ts";
import type { Unit } from "../../counting/units.ts";
import { statisticsByUse, statisticShown } from "../../output/statistics.ts";
import { byRate, RateMeter, sortByStatistic, type MeteredReading, type RateRow } from "./rates.ts";
import type { Observed } from "../metrics/observe.ts";
import { plural } from "../../common/text.ts";
import { cpuLabel, placeText } from "../../output/counts.ts";
import { datumText, printable } from "../../output/escape.ts";
import { caveatLine } from "../../output/print.ts";
import { clockText, RESET_TEXT, roundedRate } from "./rates-report.ts";
import type { ScreenSize, ScreenView } from "../../output/screen.ts";
import { groupDigits } from "../../output/terminal.ts";

const topOrders = ["rate", "value", "key"] as const;
export type TopOrder = (typeof topOrders)[number] | StatisticName;

/** A count that is not a named counter has the name "". */
export type ShownCounter = Observed<MeteredReading>;

const HISTORY_LENGTH = 40;
const MAX_WARNINGS = 4;
const STATISTIC_WIDTH = 11;
const WIDTH_WITHOUT_STATISTICS = 47;
/** From this width, every statistic fits beside the history. */
const WIDTH_FOR_BOTH = 170;
const HELP = "q quit  r/v/k sort by rate/value/key  i invert  c per CPU  p pause  arrows scroll";

interface Line extends RateRow {
  counter: string;
  text: string;
  unit: Unit | undefined;
  /** Oldest first; null where there is no rate. */
  history: (number | null)[];
}

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

const byKey = (a: Line, b: Line): number =>
  ascending(a.counter, b.counter) || naturalOrder(a.text, b.text) || (a.cpu ?? 0) - (b.cpu ?? 0);

const comparisons: Record<(typeof topOrders)[number], (a: Line, b: Line) => number> = {
  rate: byRate,
  value: (a, b) => Number(b.value - a.value),
  key: byKey,
};

/** Scaled to its own peak. A blank is no hits, so any hit at all shows. */
export function sparkline(rates: readonly (number | null)[], levels: string): string {
  const peak = Math.max(...rates.map((rate) => Math.abs(rate ?? 0)));
  return rates.map((rate) => (rate ? levels[Math.ceil((Math.abs(rate) / peak) * levels.length) - 1] : " ")).join("");
}

function sparkLevels(): string {
  const { LC_ALL, LC_CTYPE, LANG } = process.env;
  return /utf-?8/i.test(LC_ALL || LC_CTYPE || LANG || "") ? "▁▂▃▄▅▆▇█" : "_.-=+*#";
}

const rateText = (rate: number | null): string => (rate === null ? "-" : groupDigits(roundedRate(rate)));

interface Column {
  title: string;
  right?: boolean;
  text(line: Line): string;
  paint?: ChalkInstance;
}

export class TopView implements ScreenView {
  isPaused = false;
  /** The lines no longer fit the settings, so a reading should not wait for the interval. */
  isStale = false;
  private isInverted = false;
  private firstShown = 0;
  private pageSize = 1;
  private meters = new Map<string, RateMeter>();
  private lines: Line[] = [];
  private warnings: string[] = [];
  private summary = "";

  constructor(
    private order: TopOrder,
    public perCpu: boolean,
    private readonly colors: ChalkInstance,
  ) {}

  /** `names` are those that were asked for, if any. */
  update(counters: readonly ShownCounter[], names: readonly string[] = []): void {
    // Drop a reading that was already under way when the per-CPU key was pressed.
    if (counters.some((one) => !one.error && one.result.perCpu !== this.perCpu)) return;
    const histories = new Map(this.lines.map((line) => [`${line.counter} ${line.identity}`, line.history]));
    const meters = new Map<string, RateMeter>();
    const gone = names.filter((name) => !counters.some((one) => one.name === name));
    const doubts = gone.map((name) => `${name}: destroyed`);
    const remarks: string[] = [];
    // The sum of the rates, which is known only if every counter's is.
    let pace: number | null = counters.length > 0 && gone.length === 0 ? 0 : null;
    this.lines = [];
    for (const observed of counters) {
      const { name: counter } = observed;
      if (observed.error) {
        doubts.push(`${counter}: ${observed.error.message}`);
        pace = null;
        continue;
      }
      const meter = this.meters.get(counter) ?? new RateMeter();
      meters.set(counter, meter);
      const { rows, caveats, reset, rate, unit } = meter.sample(observed);
      pace = pace === null || rate === null ? null : pace + rate;
      const about = counter && `${counter}: `;
      for (const caveat of caveats) (isExact([caveat]) ? remarks : doubts).push(about + caveatLine(caveat));
      if (reset) remarks.push(about + RESET_TEXT);
      if (!observed.counter.enabled) remarks.push(`${counter}: disabled`);
      for (const row of rows) {
        const history = [...(histories.get(`${counter} ${row.identity}`) ?? []), row.rate].slice(-HISTORY_LENGTH);
        this.lines.push({ ...row, counter, text: datumText(placeText(row)), unit, history });
      }
    }
    this.meters = meters;
    this.isStale = false;
    // Only the first few warnings are shown, so those that put the numbers in doubt lead.
    this.warnings = [...doubts, ...remarks];
    const shown = this.meters.has("") ? "" : `${plural(counters.length, "counter")}  `;
    this.summary = `${clockText(new Date())}  ${shown}${plural(this.lines.length, "row")}  ${rateText(pace)}/s`;
    this.sort();
  }

  onKey(key: string): void {
    const nextStatistic = statisticNames[statisticNames.findIndex((name) => name === this.order) + 1] ?? "sum";
    const order = key === "s" && this.hasStats ? nextStatistic : topOrders.find((name) => name.charAt(0) === key);
    if (order || key === "i") {
      this.isInverted = order ? false : !this.isInverted;
      this.order = order ?? this.order;
      this.firstShown = 0;
      this.sort();
    } else if (key === "c") {
      this.perCpu = !this.perCpu;
      this.meters.clear();
      this.isStale = true;
    } else if (key === "p" || key === " ") {
      this.isPaused = !this.isPaused;
    } else {
      const steps: Record<string, number> = {
        A: -1,
        B: 1,
        "5~": -this.pageSize,
        "6~": this.pageSize,
        H: -Infinity,
        "1~": -Infinity,
        F: Infinity,
        "4~": Infinity,
      };
      const step = key.startsWith("\x1b") ? (steps[key.slice(2)] ?? 0) : 0;
      this.firstShown = Math.min(Math.max(0, this.firstShown + step), this.lines.length);
    }
  }

  render({ columns: width, rows: height }: ScreenSize): string[] {
    const { colors } = this;
    const fit = (text: string): string => [...text].slice(0, width).join("");
    const modes = [
      `by ${this.order}`,
      this.isInverted && "inverted",
      this.perCpu && "per CPU",
      this.isPaused && "PAUSED",
    ];
    const more = this.warnings.length - MAX_WARNINGS;
    const warnings =
      more > 0 ? [...this.warnings.slice(0, MAX_WARNINGS - 1), `and ${more + 1} more remarks`] : this.warnings;
    const head = [
      colors.bold(fit(`hitctl top  ${this.summary}  ${modes.filter(Boolean).join(", ")}`)),
      ...warnings.map((warning) => colors.yellow(fit(printable(warning)))),
    ];
    this.pageSize = Math.max(1, height - head.length - 2);
    this.firstShown = Math.max(0, Math.min(this.firstShown, this.lines.length - this.pageSize));
    const body = this.table(this.lines.slice(this.firstShown, this.firstShown + this.pageSize), width);
    if (this.lines.length === 0) body.push(fit(this.meters.size > 0 ? "no hits yet" : "no counter to show"));
    const gap = Array<string>(Math.max(0, this.pageSize + 1 - body.length)).fill("");
    return [
      ...head,
      ...body,
      ...gap,
      colors.dim(fit(this.hasStats ? HELP.replace("  i ", "  s statistic  i ") : HELP)),
    ];
  }

  private get hasStats(): boolean {
    return this.lines.some(({ totalStats }) => totalStats);
  }

  private sort(): void {
    const { order, lines, isInverted } = this;
    const isPlain = order === "rate" || order === "value" || order === "key";
    const compare = comparisons[isPlain ? order : "rate"];
    lines.sort(isInverted ? (a, b) => compare(b, a) : compare);
    if (!isPlain) sortByStatistic(lines, order, isInverted ? -1 : 1);
  }

  /** As many as leave room for the key, beginning with the one that the lines are sorted by. */
  private statisticColumns(width: number): Column[] {
    const ranked = new Set([...statisticNames.filter((name) => name === this.order), ...statisticsByUse]);
    const room = this.hasStats ? Math.max(1, Math.floor((width - WIDTH_WITHOUT_STATISTICS) / STATISTIC_WIDTH)) : 0;
    const shown = [...ranked].slice(0, room);
    return statisticNames
      .filter((name) => shown.includes(name))
      .map((name) => ({
        title: name.toUpperCase(),
        right: true,
        text(line) {
          const datum = statisticShown(line, name, line.unit);
          return typeof datum === "bigint" || typeof datum === "number" ? groupDigits(datum) : datumText(datum);
        },
      }));
  }

  private columns(width: number): Column[] {
    const { colors } = this;
    const levels = sparkLevels();
    const span = Math.min(HISTORY_LENGTH, Math.floor(width / 4));
    const columns: (Column | false)[] = [
      { title: "RATE/s", right: true, text: ({ rate }) => rateText(rate), paint: colors.green },
      { title: "VALUE", right: true, text: ({ value }) => groupDigits(value) },
      ...this.statisticColumns(width),
      width >= (this.hasStats ? WIDTH_FOR_BOTH : 50) && {
        title: "HISTORY",
        text: ({ history }) => sparkline(history.slice(-span), levels).padStart(span),
        paint: colors.cyan,
      },
      this.lines.some(({ cpu }) => cpu !== undefined) && {
        title: "CPU",
        right: true,
        text: ({ cpu }) => String(cpuLabel(cpu)),
      },
      !this.meters.has("") && { title: "COUNTER", text: ({ counter }) => counter },
    ];
    return columns.filter((column) => column !== false);
  }

  /** The key comes last, so that neither its length nor wide characters can shift a column. */
  private table(lines: readonly Line[], width: number): string[] {
    const columns = this.columns(width).map((column) => {
      const cells = [column.title, ...lines.map(column.text)];
      const size = Math.max(...cells.map(({ length }) => length), column.right && column.title !== "CPU" ? 9 : 0);
      return { ...column, size, cells: cells.map((cell) => (column.right ? cell.padStart(size) : cell.padEnd(size))) };
    });
    const room = Math.max(1, width - columns.reduce((used, { size }) => used + size + 2, 0));
    const cut = (text: string): string =>
      [...text].length > room ? `${[...text].slice(0, room - 1).join("")}>` : text;
    const titles = [...columns.map(({ cells }) => cells[0]), "KEY"].join("  ");
    const rows = lines.map(({ text }, i) =>
      [...columns.map(({ cells, paint = String }) => paint(cells[i + 1] ?? "")), cut(text)].join("  "),
    );
    return [this.colors.inverse(titles.padEnd(width).slice(0, width)), ...rows];
  }
}
