import type { Command, Option } from "commander";
import { HitctlError } from "../../common/errors.ts";
import { printReport } from "../../output/print.ts";
import { commonFormats, type Format, type Report } from "../../output/report.ts";
import { stderr, stdout, type Sink } from "../../output/sink.ts";
import { choiceOption, flag, type OptionsOf } from "./options.ts";

/** What --help and the man page say. */
export interface Documentation {
  /** The name and its arguments, as commander spells them: `read <name>`. */
  usage: string;
  /** Other names for the command. */
  aliases?: string[];
  /** One line, in lower case. */
  summary: string;
  /** Paragraphs, separated by blank lines. */
  description?: string;
  /** Command lines; each may end with a `# comment`. */
  examples?: string[];
  hidden?: boolean;
}

export interface Invocation<Options> {
  /** The words that are not flags. */
  args: string[];
  options: Options;
  format: Format;
  /** Writes a report now, by default where a returned one would go. */
  print(report: Report<object>, sink?: Sink): Promise<void>;
  /** The exit status, should the command not throw. */
  setStatus(status: number): void;
}

type Wrapping = true | "if given a command";

export interface CommandSpec<Flags extends readonly Option[]> extends Documentation {
  options?: Flags;
  /** For --format; the first is the default. Table, json, csv and markdown unless given; none for no such flag. */
  formats?: readonly Format[];
  /** It runs a workload: flags end at the first other word, a table goes to stderr, and failures exit with 125. */
  wraps?: Wrapping;
  /** The process exits as soon as this settles and the report that it returns, if any, is written. */
  run(invocation: Invocation<OptionsOf<() => Flags>>): Promise<Report<object> | undefined> | Promise<void>;
}

export type CommandFacts = Documentation & { wraps?: Wrapping };

const facts = new WeakMap<Command, CommandFacts>();

export const factsOf = (command: Command): CommandFacts | undefined => facts.get(command);

/** Whether the command line that was parsed runs a workload. An unknown flag leaves words that are no command. */
export function isWrapping(command: Command): boolean {
  const wraps = factsOf(command)?.wraps;
  return (
    wraps === true ||
    (wraps !== undefined && command.args.some((word, i) => (i === 0 ? !word.startsWith("-") : word === "--")))
  );
}

export const commandPath = (command: Command): string =>
  command.parent ? `${commandPath(command.parent)} ${command.name()}` : command.name();

export function describe(command: Command, documentation: CommandFacts): Command {
  facts.set(command, documentation);
  const { summary, description, aliases = [], examples = [] } = documentation;
  const sentence = `${summary.charAt(0).toUpperCase()}${summary.slice(1)}.`;
  const otherNames = aliases.length > 0 ? ` It is also called ${aliases.join(" or ")}.` : "";
  const paragraphs = [sentence + otherNames, ...(description ? [description] : [])];
  command.summary(summary).aliases(aliases).description(paragraphs.join("\n\n"));
  if (examples.length > 0) command.addHelpText("after", `\nExamples:\n  ${examples.join("\n  ")}`);
  return command;
}

/** A noun, such as `counter`, whose verbs are defined under it. */
export const defineGroup = (parent: Command, documentation: Documentation): Command =>
  describe(parent.command(documentation.usage, { hidden: documentation.hidden }), documentation);

function formatOf({ json, format }: { json?: boolean; format?: Format }, fallback: Format): Format {
  if (json && format && format !== "json") {
    throw new HitctlError("USAGE", `--json contradicts --format ${format}`, { hint: "give one of them" });
  }
  return json ? "json" : (format ?? fallback);
}

export function defineCommand<const Flags extends readonly Option[]>(
  parent: Command,
  spec: CommandSpec<Flags>,
): Command {
  const command = defineGroup(parent, spec).passThroughOptions(spec.wraps !== undefined);
  const formats: readonly Format[] = spec.formats ?? commonFormats;
  for (const option of spec.options ?? []) command.addOption(option);
  if (formats.length > 0) {
    command.addOption(choiceOption("--format <format>", `the output format; by default ${formats[0]}`, formats));
  }
  if (formats.includes("json")) command.addOption(flag("--json", "short for --format json"));
  return command.action(async () => {
    const format = formatOf(command.opts(), formats[0] ?? "table");
    const usualSink = isWrapping(command) && format === "table" ? stderr : stdout;
    const print = (report: Report<object>, sink = usualSink): Promise<void> => printReport(report, format, sink);
    const report = await spec.run({
      args: command.args,
      options: command.opts(),
      format,
      print,
      setStatus: (status) => (process.exitCode = status),
    });
    if (report) await print(report);
  });
}
