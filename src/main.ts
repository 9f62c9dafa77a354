/** Runs one command line. The only place that prints an error and picks its exit status. */
import { CommanderError, type Command } from "commander";
import { commandPath, factsOf, isWrapping } from "./commands/framework/define.ts";
import { exitStatuses, statusFor } from "./commands/framework/exit-status.ts";
import { addressedCommand, canonicalWords } from "./commands/framework/words.ts";
import { buildProgram } from "./commands/program.ts";
import { onAnnouncement } from "./common/announce.ts";
import { HitctlError } from "./common/errors.ts";
import { explainFailure } from "./common/failure.ts";
import { exit } from "./output/exit.ts";
import { notice, printError } from "./output/messages.ts";
import { isBrokenPipe } from "./output/sink.ts";

const words = process.argv.slice(2);
let command: Command | undefined;
let parsed = false;

function wantsJson(): boolean {
  if (parsed && command) return command.opts().json === true || command.opts().format === "json";
  const own = words.includes("--") ? words.slice(0, words.indexOf("--")) : words;
  return own.some(
    (word, i) => word === "--json" || word === "--format=json" || (word === "--format" && own[i + 1] === "json"),
  );
}

function usageError({ code, message }: CommanderError, at: Command): HitctlError {
  const help = `${commandPath(at)} --help`;
  if (code === "commander.help") {
    const names = at.commands.filter((child) => !factsOf(child)?.hidden).map((child) => child.name());
    return new HitctlError("USAGE", `a command must follow '${commandPath(at)}'`, {
      hint: `the commands are ${names.join(", ")}; see ${help}`,
    });
  }
  const [, problem = message, near] = /^error: (.*?)\.?(?:\n\(Did you mean (.*)\?\))?$/s.exec(message) ?? [];
  return new HitctlError("USAGE", problem, { hint: `${near ? `did you mean ${near}? ` : ""}see ${help}` });
}

function fail(thrown: unknown): never {
  if (thrown instanceof CommanderError && thrown.exitCode === 0) exit(exitStatuses.success);
  const wraps = command !== undefined && isWrapping(command);
  if (isBrokenPipe(thrown) && !wraps) exit(exitStatuses.brokenPipe);
  const error = thrown instanceof CommanderError && command ? usageError(thrown, command) : explainFailure(thrown);
  printError(error, wantsJson());
  exit(statusFor(error.code, wraps));
}

async function main(): Promise<void> {
  const program = await buildProgram(words[0]);
  const canonical = canonicalWords(program, words);
  command = addressedCommand(program, canonical);
  program.hook("preAction", () => void (parsed = true));
  await program.parseAsync(canonical, { from: "user" });
  exit();
}

onAnnouncement(notice);
// Without a listener, Node opens its inspector, through which any local user could act as this one.
process.on("SIGUSR1", () => {});
process.on("uncaughtException", fail);
main().catch(fail);
