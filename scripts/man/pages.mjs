/** Section 1 comes from the command tree, and section 7 from the pages under docs/. */
import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { bold, escape, example, filled, fromMarkdown, page, subsection } from "./roff.mjs";

const docs = new URL("../../docs/", import.meta.url);
const pagesIn = (folder) => readdirSync(new URL(folder, docs)).map((file) => `${folder}/${file}`);

/** The pages for users, by the names that they have as man pages. */
const sources = new Map(
  ["tutorial.md", ...pagesIn("guides"), ...pagesIn("reference")].map((path) => [basename(path, ".md"), path]),
);
const topics = [...sources.keys()].sort();

/** The topics that teach each command. */
const guides = {
  abi: ["lttng"],
  apply: ["prometheus"],
  counter: ["counters", "state"],
  diff: ["gates"],
  doctor: ["backends"],
  export: ["prometheus"],
  holder: ["state"],
  list: ["probes"],
  notifier: ["counters", "state"],
  record: ["lttng"],
  run: ["tutorial", "run", "gates", "probes", "expressions"],
  serve: ["prometheus"],
  stat: ["targets", "probes", "expressions"],
  top: ["targets", "counters"],
  tprof: ["profiler", "profile-files"],
  trace: ["targets", "probes", "expressions"],
};

const mention = (name, section) => `${bold(name)}(${section})`;

function reference(href) {
  const topic = /([\w-]+)\.md/.exec(href)?.[1];
  return topics.includes(topic) ? mention(`hitctl-${topic}`, 7) : undefined;
}

function topicPage(topic) {
  const { title, lines } = fromMarkdown(readFileSync(new URL(sources.get(topic), docs), "utf8"), reference);
  const body = [".SH DESCRIPTION", ...lines, ".SH SEE ALSO", mention("hitctl", 1)];
  return { name: `hitctl-${topic}`, section: 7, summary: title, lines: body };
}

const files = (pages) => new Map(pages.map((each) => [`${each.name}.${each.section}`, page(each)]));

export const topicFiles = () => files(topics.map(topicPage));

const paragraphs = (text) => text.split("\n\n").flatMap((paragraph) => [".PP", ...filled(escape(paragraph))]);
const tagged = (tag, text) => [".TP 4", tag, ...filled(escape(text))];

/** `source` has the exports of src/commands/program.ts and src/commands/framework/. */
export async function commandFiles({ buildProgram, factsOf, commandPath, exitStatusMeanings }) {
  const program = await buildProgram();
  const help = program.createHelp();
  const children = (command) => command.commands.filter((child) => !factsOf(child).hidden);
  const leaves = (command) => (children(command).length > 0 ? children(command).flatMap(leaves) : [command]);
  const synopsis = (command) => filled(`${bold(commandPath(command))} ${escape(command.usage())}`);
  const options = (command) => command.options.filter(({ hidden }) => !hidden);
  const optionLines = (command) => options(command).flatMap((it) => tagged(bold(it.flags), help.optionDescription(it)));
  const examples = (command) => (factsOf(command).examples ? example(factsOf(command).examples.join("\n")) : []);
  const section = (title, lines) => (lines.length > 0 ? [`.SH ${title}`, ...lines] : []);

  const verbLines = (verb) => [
    subsection(commandPath(verb)),
    ...paragraphs(verb.description()),
    ...optionLines(verb),
    ...(examples(verb).length > 0 ? [".PP", ...examples(verb)] : []),
  ];

  function commandPage(command) {
    const verbs = leaves(command).filter((leaf) => leaf !== command);
    const related = [...(guides[command.name()] ?? []), "output", "errors"];
    const seeAlso = [mention("hitctl", 1), ...related.map((topic) => mention(`hitctl-${topic}`, 7))];
    const lines = [
      ...section("SYNOPSIS", leaves(command).flatMap((leaf) => [".br", ...synopsis(leaf)]).slice(1)),
      ...section("DESCRIPTION", paragraphs(command.description())),
      ...section("OPTIONS", optionLines(command)),
      ...section("COMMANDS", verbs.flatMap(verbLines)),
      ...section("EXAMPLES", examples(command)),
      ...section("SEE ALSO", filled(seeAlso.join(", "))),
    ];
    return { name: `hitctl-${command.name()}`, section: 1, summary: command.summary(), lines };
  }

  const commandPages = children(program).map(commandPage);
  const index = (pages) => pages.flatMap((each) => tagged(mention(each.name, each.section), each.summary));
  const lines = [
    ...section("SYNOPSIS", synopsis(program)),
    ...section("DESCRIPTION", paragraphs(program.description())),
    ...section("OPTIONS", help.visibleOptions(program).flatMap((it) => tagged(bold(it.flags), it.description))),
    ...section("COMMANDS", index(commandPages)),
    ...section("EXIT STATUS", [...exitStatusMeanings].flatMap(([status, meaning]) => tagged(bold(`${status}`), meaning))),
    ...section("EXAMPLES", examples(program)),
    ...section("SEE ALSO", index(topics.map(topicPage))),
  ];
  const main = { name: "hitctl", section: 1, summary: program.summary(), lines };
  return files([main, ...commandPages]);
}
