/** `counter read`, `aggregate`, `clear` and `add`. */
import type { Command } from "commander";
import { GLOBAL_CPU, type Selection } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import { I64_RANGE, parseBigInteger, parseInteger } from "../../common/quantities.ts";
import type { CountResult } from "../../counting/result.ts";
import type { CountsJson } from "../../output/counts.ts";
import { commonFormats, withSelection, confirmation, type Report } from "../../output/report.ts";
import { ANY_INTEGER, linesOption, rowOptions } from "../framework/counting-options.ts";
import { defineCommand, type Invocation } from "../framework/define.ts";
import { flag, integerOption, valueOption, type Flag, type OptionsOf } from "../framework/options.ts";
import {
  checkStackOutput,
  countsReportFor,
  flameGraphOption,
  stackFormats,
  withCountedStacks,
} from "../framework/stack-output.ts";
import { untilStopped } from "../framework/until-stopped.ts";
import type { Signed } from "../../output/json-members.ts";
import type { BackendName } from "../../counting/backend.ts";

const service = () => import("../../objects/counter-values.ts");

export type AddJson = { name: string; index: number[]; added: Signed };

export interface ClearJson {
  name: string;
  backend: BackendName;
  /** How many cells. */
  cleared: number;
}

const indexOption = (): Flag<"--index", number[]> =>
  valueOption("--index <i,...>", "one cell of an indexed counter", (text, what) =>
    text.split(",").map((part) => parseInteger(part.trim(), what, ANY_INTEGER)),
  );

export const selectionOptions = () =>
  [
    indexOption(),
    valueOption("--key <glob>", "the keys whose values, joined by commas, match").conflicts("index"),
  ] as const;

export const selectionOf = ({ index, key }: OptionsOf<typeof selectionOptions>): Selection => ({ index, keyGlob: key });

const formats = [...commonFormats, "prometheus", ...stackFormats] as const;

const viewOptions = () => [...rowOptions(), linesOption(), flameGraphOption()] as const;

async function reportOf(
  name: string,
  result: CountResult,
  {
    options,
    format,
  }: Pick<
    Invocation<OptionsOf<typeof viewOptions> & OptionsOf<typeof selectionOptions> & { cpu?: number }>,
    "options" | "format"
  >,
): Promise<Report<CountsJson>> {
  const { key, index, cpu } = options;
  const counts = withSelection(countsReportFor(result, options, format), { key, index, cpu });
  const report = await withCountedStacks(counts, result, options, format);
  if (format !== "prometheus") return report;
  const { counterMetrics } = await import("../../features/metrics/prometheus.ts");
  return { ...report, formats: { prometheus: () => counterMetrics(name, result) } };
}

export function register(counter: Command): void {
  defineCommand(counter, {
    usage: "read <name>",
    summary: "show a counter's values on each CPU",
    examples: ["hitctl counter read io", "hitctl counter read errors --index 7 --cpu 0"],
    formats,
    options: [
      ...selectionOptions(),
      integerOption("--cpu <n>", `only this CPU; ${GLOBAL_CPU} is the global value`, ANY_INTEGER),
      ...viewOptions(),
    ],
    async run({ args: [name = ""], options, format }) {
      const query = { ...options, ...selectionOf(options), perCpu: true };
      await checkStackOutput(options, format);
      return reportOf(name, await (await service()).readCounter(name, query), { options, format });
    },
  });
  defineCommand(counter, {
    usage: "aggregate <name>",
    summary: "show a counter's values, summed over the CPUs",
    description:
      "A read during counting is not one instant's snapshot, but successive --reset results sum to the true count. " +
      "Nothing is reset unless the output was written.",
    examples: [
      "hitctl counter aggregate io --limit 10",
      "hitctl counter aggregate io --key 'syscall:p*' --json | jq .total",
      "hitctl counter aggregate io --reset --json >> counts.ndjson",
    ],
    formats,
    options: [...selectionOptions(), flag("--reset", "take away what is shown").conflicts("limit"), ...viewOptions()],
    async run({ args: [name = ""], options, format, print }) {
      const { readCounter, resetCounter } = await service();
      const query = { ...options, ...selectionOf(options) };
      const show = async (result: CountResult): Promise<void> =>
        print(await reportOf(name, result, { options, format }));
      await checkStackOutput(options, format);
      if (!options.reset) return show(await readCounter(name, query));
      await resetCounter(name, query, async (result) => {
        await show(result);
        // What has been shown must now be subtracted, so the first SIGINT or SIGTERM no longer ends the process.
        void untilStopped();
      });
    },
  });
  defineCommand(counter, {
    usage: "clear <name>",
    summary: "set a counter's values and flags to 0",
    examples: ["hitctl counter clear io", "hitctl counter clear errors --index 7"],
    options: selectionOptions(),
    async run({ args: [name = ""], options }) {
      const { index, key } = options;
      const { backend, selected: cleared } = await (await service()).resetCounter(name, selectionOf(options));
      const part = index ? `index ${index.join()} of ` : key === undefined ? "" : `keys '${key}' of `;
      return confirmation<ClearJson>(`cleared ${part}counter ${name}`, { name, backend, cleared });
    },
  });
  defineCommand(counter, {
    usage: "add <name>",
    summary: "add to the global value of one cell of an indexed counter",
    description: "With no --value it is another name for hitctl counter create, and takes that command's flags.",
    examples: ["hitctl counter add slots --index 3 --value -10"],
    options: [
      indexOption(),
      valueOption("--value <n>", "what to add; it may be negative", (text, what) =>
        parseBigInteger(text, what, I64_RANGE),
      ),
    ],
    async run({ args: [name = ""], options: { index, value } }) {
      if (index === undefined || value === undefined) {
        throw new HitctlError("USAGE", "add needs a cell and an amount", { hint: "give --index and --value" });
      }
      await (await service()).addToCounter(name, index, value);
      const note = `added ${value} at index ${index.join()} of counter ${name}`;
      return confirmation<AddJson>(note, { name, index, added: value });
    },
  });
}
