import type { Command } from "commander";
import { stdout } from "../../output/sink.ts";
import { defineCommand } from "../framework/define.ts";
import { parseChoice } from "../framework/options.ts";

const shells = ["bash", "zsh", "fish"] as const;

export function register(program: Command): void {
  const command = defineCommand(program, {
    usage: "completion <shell>",
    summary: "print the completion script for bash, zsh or fish",
    description: "It completes commands, flags and their choices, probes, and the names of counters and notifiers.",
    examples: [
      "source <(hitctl completion bash)    # in ~/.bashrc",
      "source <(hitctl completion zsh)     # in ~/.zshrc, after compinit",
      "hitctl completion fish > ~/.config/fish/completions/hitctl.fish",
    ],
    formats: [],
    async run({ args: [shell = ""] }) {
      const { scripts } = await import("./scripts.ts");
      stdout.write(scripts[parseChoice(shell, "the shell", shells)]);
    },
  });
  for (const argument of command.registeredArguments) argument.argChoices = [...shells];

  // `__complete` is not among the modules of program.ts, so every command is loaded when it runs.
  defineCommand(program, {
    usage: "__complete [words...]",
    summary: "answer a completion script",
    hidden: true,
    formats: [],
    async run({ args }) {
      const { complete } = await import("./candidates.ts");
      const answer = await complete(program, args);
      stdout.write(answer.kind === "command" ? `command ${answer.from}\n` : `${answer.kind}\n`);
      if (answer.kind === "words")
        stdout.writeAll(answer.candidates.map(({ word, help = "" }) => `${word}\t${help}\n`));
    },
  });
}
