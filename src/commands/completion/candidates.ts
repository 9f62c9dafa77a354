/** What may come next on a command line, read from the command tree and from the objects that exist. */
import type { Command, Option } from "commander";
import { groupNames } from "../../query/syscall-groups.ts";
import { probeForms } from "../../query/probe.ts";
import { commandPath, factsOf } from "../framework/define.ts";
import { childNamed } from "../framework/words.ts";

export interface Candidate {
  word: string;
  help?: string;
}

/** With "command", the words from that position on are another command's, and the shell completes them. */
export type Completion =
  { kind: "words"; candidates: Candidate[] } | { kind: "files" } | { kind: "command"; from: number };

/** The kinds whose names can be listed quickly, and without a path. */
const listableKinds = ["syscall", "syscall-exit", "tracepoint", "perf"];
const pathPlaceholders = /^(?:files?|path|directory|old|new)$/;
/** These commands take a new name, so those that exist are not offered. */
const makingCommands = ["hitctl counter create", "hitctl notifier add"];

const plain = (words: readonly string[]): Completion => ({
  kind: "words",
  candidates: words.map((word) => ({ word })),
});

async function probeNames(current: string): Promise<string[]> {
  const [kind = ""] = current.split(":", 1);
  if (current.startsWith("@")) return groupNames;
  if (!current.includes(":")) return Object.keys(probeForms).map((name) => `${name}:`);
  if (!listableKinds.includes(kind)) return [];
  const { listEvents } = await import("../../features/inspect/probes.ts");
  const events = (await listEvents(kind, "auto", { directory: "/" })).map(({ event }) => event.name);
  return kind.startsWith("syscall") ? [...groupNames.map((group) => `${kind}:${group}`), ...events] : events;
}

async function profilerEvents(): Promise<string[]> {
  const { profilerInfo } = await import("../../features/profiler/profiler.ts");
  return (await profilerInfo("auto")).info.tables.flatMap(({ events }) => events);
}

async function objectNames(noun: "counter" | "notifier"): Promise<string[]> {
  const { counterRecords, notifierRecords } = await import("../../objects/state/records.ts");
  return (noun === "counter" ? counterRecords : notifierRecords).names();
}

/** What a value is follows from its placeholder in --help, such as `<file>`. */
async function valuesFor(placeholder: string, command: Command, current: string): Promise<Completion> {
  const path = commandPath(command);
  if (pathPlaceholders.test(placeholder)) return { kind: "files" };
  if (placeholder === "probe" || (placeholder === "glob" && path === "hitctl list"))
    return plain(await probeNames(current));
  if (placeholder === "glob" && current.startsWith("@")) return plain(groupNames);
  if (placeholder === "event") return plain(await profilerEvents());
  if (placeholder === "counter") return plain(await objectNames("counter"));
  if (!/^names?$/.test(placeholder) || makingCommands.includes(path)) return plain([]);
  return plain(await objectNames(path.startsWith("hitctl notifier ") ? "notifier" : "counter"));
}

const optionValues = async (option: Option, command: Command, current: string): Promise<Completion> =>
  option.argChoices ? plain(option.argChoices) : valuesFor(/<(.*)>/.exec(option.flags)?.[1] ?? "", command, current);

const optionNamed = (command: Command, word: string): Option | undefined =>
  command.options.find(({ long, short }) => word === long || word === short);

function flags(command: Command): Completion {
  const options = command.createHelp().visibleOptions(command);
  const candidates = options.flatMap(({ long, short, description: help }) =>
    [long, short].flatMap((word) => (word ? { word, help } : [])),
  );
  return { kind: "words", candidates };
}

function subcommands(command: Command): Completion {
  const visible = command.commands.filter((child) => !factsOf(child)?.hidden);
  return { kind: "words", candidates: visible.map((child) => ({ word: child.name(), help: child.summary() })) };
}

async function argumentValues(command: Command, given: string[], current: string): Promise<Completion> {
  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[given.length] ?? (last?.variadic ? last : undefined);
  if (!argument) return flags(command);
  const completion = argument.argChoices
    ? plain(argument.argChoices)
    : await valuesFor(argument.name(), command, current);
  return narrowed(completion, (word) => !given.includes(word));
}

const narrowed = (completion: Completion, keep: (word: string) => boolean): Completion =>
  completion.kind === "words"
    ? { kind: "words", candidates: completion.candidates.filter(({ word }) => keep(word)) }
    : completion;

async function possible(program: Command, earlier: readonly string[], current: string): Promise<Completion> {
  let command = program;
  let pending: Option | undefined;
  let flagsEnded = false;
  const given: string[] = [];
  for (const [position, word] of earlier.entries()) {
    const child = childNamed(command, word);
    if (pending) pending = undefined;
    else if (child) command = child;
    else if (word === "--" && !flagsEnded) flagsEnded = true;
    else if (word.startsWith("-") && !flagsEnded)
      pending = [optionNamed(command, word)].find((option) => option?.required);
    else if (factsOf(command)?.wraps) return { kind: "command", from: position };
    else if (word !== "help" || command.commands.length === 0) given.push(word);
  }
  if (pending) return optionValues(pending, command, current);
  if (current.startsWith("-") && !flagsEnded) {
    const [, name = "", value = ""] = /^(--[^=]+)=(.*)$/s.exec(current) ?? [];
    const option = optionNamed(command, name);
    if (!option) return flags(command);
    const values = await optionValues(option, command, value);
    return values.kind === "words" ? plain(values.candidates.map(({ word }) => `${name}=${word}`)) : values;
  }
  if (factsOf(command)?.wraps) return { kind: "command", from: earlier.length };
  if (command.commands.length === 0) return argumentValues(command, given, current);
  return given.length === 0 ? subcommands(command) : plain([]);
}

/** `words` follow "hitctl", and the last is the one being typed. A Tab key never shows an error. */
export async function complete(program: Command, words: readonly string[]): Promise<Completion> {
  const current = words.at(-1) ?? "";
  const completion = await possible(program, words.slice(0, -1), current).catch(() => plain([]));
  return narrowed(completion, (word) => word.startsWith(current) && /^[\w.:=+@-]+$/.test(word));
}
