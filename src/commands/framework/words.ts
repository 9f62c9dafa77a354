/** Which command a command line is for, worked out before commander parses it. */
import type { Command } from "commander";

/** The subcommand that `word` names, by its own name or an alias. */
export const childNamed = (parent: Command, word: string | undefined): Command | undefined =>
  parent.commands.find((child) => child.name() === word || child.aliases().includes(word ?? ""));

export function addressedCommand(parent: Command, [word, ...rest]: readonly string[]): Command {
  const child = childNamed(parent, word);
  return child ? addressedCommand(child, rest) : parent;
}

/** `help counter create` as `counter create --help`, since commander's own `help` looks at one word only. */
function withHelpAsFlag(parent: Command, words: readonly string[], wantsHelp = false): string[] {
  const [word, ...rest] = words;
  const isGroup = parent.commands.length > 0;
  if (word === "help" && isGroup) return withHelpAsFlag(parent, rest, true);
  const child = childNamed(parent, word);
  if (child) return [child.name(), ...withHelpAsFlag(child, rest, wantsHelp)];
  // A word that names no command is left for commander to refuse.
  const isUnknownCommand = isGroup && word !== undefined && !word.startsWith("-");
  return wantsHelp && !isUnknownCommand ? ["--help"] : [...words];
}

/** `counter add` is `counter create`, unless it has a flag that starts like --value, or --index and no probe. */
function meansCreate([noun, verb, ...rest]: readonly string[]): boolean {
  const has = (flag: RegExp): boolean => rest.some((word) => flag.test(word));
  const addsToCell = has(/^--v/) || (has(/^--index(=|$)/) && !has(/^(-e|--event(=|$))/));
  return noun === "counter" && verb === "add" && !addsToCell && !has(/^(-h|--help)$/);
}

/** The command line with each command under its own name. */
export function canonicalWords(program: Command, typed: readonly string[]): string[] {
  const words = withHelpAsFlag(program, typed);
  return meansCreate(words) ? words.with(1, "create") : words;
}
