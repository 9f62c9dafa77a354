import type { Command } from "commander";
import { BUFFER_SIZE_RANGE } from "../common/limits.ts";
import { notice } from "../output/messages.ts";
import * as reports from "./framework/object-reports.ts";
import { caveatLine } from "../output/print.ts";
import { confirmation } from "../output/report.ts";
import * as shared from "./framework/counting-options.ts";
import { defineCommand, defineGroup } from "./framework/define.ts";
import { defineObjectVerb } from "./framework/each-object.ts";
import {
  backendOf,
  backendOption,
  durationOption,
  flag,
  integerOption,
  sizeOption,
  valueOption,
} from "./framework/options.ts";
import { scopeOf, scopeOptions } from "./framework/target-options.ts";

const service = () => import("../objects/notifiers.ts");

export type NotifierAddJson = reports.NotifierJson & reports.MatchedJson;

export function register(parent: Command): void {
  const group = defineGroup(parent, {
    usage: "notifier",
    summary: "stream one record for each hit, and account for every loss",
    description: "For every notifier, always: hits = delivered + queued + lost.",
    examples: [
      "hitctl notifier add opens -e syscall:openat --capture comm,filename --pid 4242",
      "hitctl notifier watch opens --json",
      "hitctl notifier remove opens",
    ],
  });
  defineCommand(group, {
    usage: "add <name>",
    aliases: ["create"],
    summary: "make a notifier, which queues one record for each hit",
    description:
      "A hit that finds the buffer full adds 1 at one index of the error counter. The default error counter is " +
      "errors (errors-lttng and errors-ust on those back ends), made on first use. A named one fixes the back end.",
    examples: ["hitctl notifier add opens -e syscall:openat --capture pid,comm,filename --pid 4242"],
    options: [
      ...shared.probeOptions(),
      shared.expressionsOption("--capture <values>", "what each record holds, such as pid,comm,filename"),
      shared.linesOption(),
      valueOption("--token <n>", "a number that each record carries; by default the next free one", shared.parseToken),
      sizeOption("--buffer-size <bytes>", "room for queued records, such as 64k or 8M", BUFFER_SIZE_RANGE),
      ...scopeOptions(),
      valueOption("--error-counter <counter>", "the one-dimension counter that counts lost hits"),
      integerOption("--error-counter-index <i>", "the index there; by default a free one", shared.ANY_INTEGER),
      backendOption(),
    ],
    async run({ args: [name = ""], options }) {
      const { capture: captures = [], bufferSize, errorCounter, errorCounterIndex: errorIndex } = options;
      const spec = {
        name,
        ...shared.eventRuleOf(options, await scopeOf(options)),
        captures,
        lines: options.lines,
        bufferSize,
        errorCounter,
        errorIndex,
      };
      const { backend, notifier, events } = await (await service()).addNotifier(spec, backendOf(options));
      const losses = `losses go to index ${notifier.errorIndex} of counter ${notifier.errorCounter}`;
      const document = { ...reports.notifierJson({ name, state: "enabled", backend, object: notifier }), events };
      const note = `added notifier ${name} on ${backend}${reports.matchedText(events)}; ${losses}`;
      return confirmation<NotifierAddJson>(note, document);
    },
  });
  defineCommand(group, {
    usage: "watch [names...]",
    summary: "stream the records of notifiers; of all, if none is named",
    description:
      "A record is delivered once it is written to stdout, and what is not written stays queued. " +
      "However the watch ends, a summary comes last. A notifier has one watcher at a time.",
    examples: [
      `hitctl notifier watch opens --json | jq 'select(.type == "hit").captures.filename'`,
      "hitctl notifier watch --drain --format csv > records.csv",
    ],
    formats: ["table", "json", "csv"],
    options: [
      flag("--drain", "print what is queued, then end"),
      integerOption("--count <n>", "end after this many records", shared.POSITIVE),
      durationOption("--duration <time>", "end after this long, such as 500ms or 10s"),
      shared.allOption("notifier, as with no name"),
    ],
    async run({ args, options, format }) {
      const { watchNotifiers } = await import("../features/watch/notifiers.ts");
      const { watchCaveats, watchFormats, watchSummaryText } = await import("../features/watch/report.ts");
      const names = shared.namesOf(args, options.all ?? args.length === 0);
      const formatFor = watchFormats[format as keyof typeof watchFormats];
      const { summary, isComplete, failure } = await watchNotifiers(names, formatFor, options);
      if (format !== "json" || !isComplete) {
        [...watchCaveats(summary).map(caveatLine), watchSummaryText(summary)].forEach(notice);
      }
      if (failure) throw failure;
    },
  });
  defineCommand(group, {
    usage: "list [names...]",
    aliases: ["ls"],
    summary: "list the notifiers, with what each has delivered, queued and lost",
    examples: ["hitctl notifier list --json | jq '.notifiers[] | {name, lost}'"],
    options: [shared.allOption("notifier, as with no name")],
    run: async ({ args, options }) =>
      reports.notifierListReport(
        await (await service()).listNotifiers(shared.namesOf(args, options.all ?? args.length === 0)),
      ),
  });
  defineObjectVerb(group, {
    verb: "enable",
    done: "enabled",
    summary: "let notifiers queue records again",
    apply: async (names) => (await service()).setNotifiersEnabled(names, true),
  });
  defineObjectVerb(group, {
    verb: "disable",
    done: "disabled",
    summary: "pause notifiers, and keep what they have queued",
    apply: async (names) => (await service()).setNotifiersEnabled(names, false),
  });
  defineObjectVerb(group, {
    verb: "remove",
    aliases: ["destroy", "rm"],
    done: "removed",
    summary: "remove notifiers with their queued records; the error counter stays",
    apply: async (names) => (await service()).removeNotifiers(names),
  });
}
