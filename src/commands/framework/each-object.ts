import type { Command } from "commander";
import { confirmation } from "../../output/report.ts";
import type { Names } from "../../objects/objects.ts";
import { allOption, namesOf } from "./counting-options.ts";
import { defineCommand, type Documentation } from "./define.ts";

export type NamesJson<Done extends string> = Record<Done, string[]>;

export interface ObjectVerb extends Pick<Documentation, "aliases" | "summary" | "description"> {
  verb: string;
  /** Its past tense, which is also the JSON field that lists the names. */
  done: string;
  /** Returns the names that it applied to. */
  apply(names: Names): Promise<string[]>;
}

/** A verb of `counter` or `notifier` that takes `NAME...|--all`. */
export function defineObjectVerb(group: Command, { verb, done, apply, ...documentation }: ObjectVerb): void {
  const noun = group.name();
  defineCommand(group, {
    usage: `${verb} [names...]`,
    ...documentation,
    examples: [`hitctl ${noun} ${verb} ${noun === "counter" ? "io" : "opens"}`, `hitctl ${noun} ${verb} --all`],
    options: [allOption(noun)],
    async run({ args, options }) {
      const names = await apply(namesOf(args, options.all));
      const objects = `${noun}${names.length > 1 ? "s" : ""} ${names.join(", ")}`;
      const line = names.length > 0 ? `${done} ${objects}` : `no ${noun} to ${verb}`;
      return confirmation<NamesJson<string>>(line, { [done]: names });
    },
  });
}
