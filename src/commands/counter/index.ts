import type { Command } from "commander";
import { counterListReport, counterShowReport } from "../framework/object-reports.ts";
import { register as registerRules } from "./rules.ts";
import { register as registerValues } from "./values.ts";
import { register as registerWatch } from "./watch.ts";
import { allOption, namesOf } from "../framework/counting-options.ts";
import { defineCommand, defineGroup } from "../framework/define.ts";
import { defineObjectVerb } from "../framework/each-object.ts";

const service = () => import("../../objects/counters.ts");

export function register(parent: Command): void {
  const counter = defineGroup(parent, {
    usage: "counter",
    summary: "keep named counters that outlive the command",
    description:
      "A counter is a set of cells, each with a value for every CPU. Rules send the hits of probes to cells.",
    examples: [
      "hitctl counter create io -e 'syscall:*write*' --pid 4242",
      "hitctl counter aggregate io --reset --json",
      "hitctl counter destroy io",
    ],
  });
  registerRules(counter);
  registerValues(counter);
  registerWatch(counter);
  defineCommand(counter, {
    usage: "list [names...]",
    aliases: ["ls"],
    summary: "list the counters",
    examples: ["hitctl counter list --json | jq -r '.counters[].name'"],
    options: [allOption("counter, as with no name")],
    run: async ({ args, options }) =>
      counterListReport(await (await service()).listCounters(namesOf(args, options.all ?? args.length === 0))),
  });
  defineCommand(counter, {
    usage: "show [names...]",
    summary: "show the settings and rules of counters",
    examples: ["hitctl counter show io"],
    options: [allOption("counter")],
    run: async ({ args, options }) =>
      counterShowReport(await (await service()).listCounters(namesOf(args, options.all)), args.length === 1),
  });
  defineObjectVerb(counter, {
    verb: "enable",
    done: "enabled",
    summary: "let counters count again",
    apply: async (names) => (await service()).setCountersEnabled(names, true),
  });
  defineObjectVerb(counter, {
    verb: "disable",
    done: "disabled",
    summary: "pause counters, and keep their counts and rules",
    apply: async (names) => (await service()).setCountersEnabled(names, false),
  });
  defineObjectVerb(counter, {
    verb: "destroy",
    aliases: ["remove", "rm"],
    done: "destroyed",
    summary: "remove counters with their rules and counts",
    description: "A counter that a notifier uses as its error counter is refused, and then none is destroyed.",
    apply: async (names) => (await service()).destroyCounters(names),
  });
}
