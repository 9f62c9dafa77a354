/** `counter create`, `attach` and `detach`. */
import type { Command } from "commander";
import type { Rule } from "../../counting/counter.ts";
import { parseDimension } from "../../counting/dimension.ts";
import { HitctlError } from "../../common/errors.ts";
import { checkName } from "../../common/limits.ts";
import { plural } from "../../common/text.ts";
import { notice } from "../../output/messages.ts";
import * as reports from "../framework/object-reports.ts";
import { confirmation } from "../../output/report.ts";
import type { RuleSpec, CounterSpec } from "../../objects/counters.ts";
import * as shared from "../framework/counting-options.ts";
import { defineCommand } from "../framework/define.ts";
import {
  backendOf,
  backendOption,
  choiceOption,
  flag,
  integerOption,
  listOption,
  valueOption,
  type OptionsOf,
} from "../framework/options.ts";
import { scopeOf, scopeOptions } from "../framework/target-options.ts";
import type { Token } from "../../output/json-members.ts";
import type { BackendName } from "../../counting/backend.ts";

const service = () => import("../../objects/counters.ts");

export type CreateJson = reports.CounterJson & { token?: Token } & reports.MatchedJson;
export type AttachJson = { name: string; backend: BackendName } & reports.RuleJson & reports.MatchedJson;
export type DetachJson = { name: string; detached: Token[] };

type RuleOptions = OptionsOf<typeof ruleOptions>;

const ruleOptions = () =>
  [
    ...shared.probeOptions(),
    shared.expressionsOption("--index <expressions>", "the cell of an indexed counter: one for each dimension"),
    valueOption("--key-template <template>", "name the key: text with {event_name} and {provider_name}"),
    ...shared.amountOptions(),
    valueOption("--token <n>", "the number that names the rule; by default the next free one", shared.parseToken),
    ...scopeOptions(),
  ] as const;

async function ruleOf(options: RuleOptions): Promise<RuleSpec> {
  const { index, keyTemplate, sum, ustMode } = options;
  return { ...shared.eventRuleOf(options, await scopeOf(options)), index, keyTemplate, sum, ustMode };
}

async function rulesOf(options: RuleOptions): Promise<RuleSpec[]> {
  if (options.event) return [await ruleOf(options)];
  const stray = ruleOptions().find((option) => option.attributeName() in options);
  if (!stray) return [];
  throw new HitctlError("USAGE", `${stray.long} belongs to a rule, but no probe is given`, {
    hint: "add -e PROBE, or give it to hitctl counter attach later",
  });
}

export function register(counter: Command): void {
  defineCommand(counter, {
    usage: "create <name>",
    summary: "make a counter, and attach a first rule if a probe is given",
    description:
      "A counter is keyed unless --size or --dimension makes it indexed. It counts on after this command has ended. " +
      "With no target a rule covers the whole system. hitctl counter add, with no --value, is the same.",
    examples: [
      "hitctl counter create io -e 'syscall:*write*' --pid 4242",
      "hitctl counter create bytes --by comm,fd -e syscall:write --sum count",
      "hitctl counter create sizes --dimension 24,overflow=23 -e syscall:write --index 'log2(count)'",
    ],
    options: [
      ...shared.keyOptions().map((option) => option.conflicts(["dimension", "size"])),
      listOption("--dimension <spec>", "SIZE[,underflow=I][,overflow=I]; one to four times", parseDimension),
      integerOption("--size <n>", "one plain dimension", shared.POSITIVE).conflicts("dimension"),
      choiceOption("--bitness <bits>", "the width of each value; by default 64", ["32", "64"]),
      integerOption(
        "--global-sum-step <n>",
        "move half of this to the global value when a CPU's value passes it",
        shared.NON_NEGATIVE,
      ),
      flag("--coalesce-hits", "add 1 when several rules send one hit to one cell"),
      ...ruleOptions(),
      backendOption(),
    ],
    async run({ args: [name = ""], options }) {
      const dimensions = options.size === undefined ? options.dimension : [{ size: options.size }];
      const spec: CounterSpec = {
        name,
        shape: dimensions ? { kind: "indexed", dimensions } : shared.keyedShapeOf(options),
        bitness: options.bitness === "32" ? 32 : 64,
        globalSumStep: options.globalSumStep ?? 0,
        coalesceHits: options.coalesceHits ?? false,
        rules: await rulesOf(options),
      };
      const { backend, counter: object, events } = await (await service()).createCounter(spec, backendOf(options));
      const token = object.rules[0]?.token;
      const rule = token === undefined ? "" : ` with rule ${token}${reports.matchedText(events)}`;
      const document = { ...reports.counterJson({ name, state: "enabled", backend, object }), token, events };
      return confirmation<CreateJson>(`created counter ${name} on ${backend}${rule}`, document);
    },
  });
  defineCommand(counter, {
    usage: "attach <name>",
    summary: "add a rule to a counter, and print its token",
    description: "The counts of the other rules have no gap and no overlap.",
    examples: [
      "hitctl counter attach io -e syscall:fsync --uid 1000",
      "token=$(hitctl counter attach slots -e syscall:read --index 3)",
    ],
    options: ruleOptions(),
    async run({ args: [name = ""], options, format }) {
      const { backend, counter, events } = await (await service()).attachRule(checkName(name), await ruleOf(options));
      const rule = counter.rules.at(-1) as Rule;
      if (format !== "json") notice(`attached rule ${rule.token} to counter ${name}${reports.matchedText(events)}`);
      const bareToken = (): string[] => [`${rule.token}\n`];
      return {
        json: (): AttachJson => ({ name, backend, ...reports.ruleJson(rule), events }),
        formats: { table: bareToken, csv: bareToken, markdown: bareToken },
      };
    },
  });
  defineCommand(counter, {
    usage: "detach <name>",
    summary: "remove rules from a counter, and keep their counts",
    examples: ["hitctl counter detach io --token 2", "hitctl counter detach io --all"],
    options: [
      listOption("--token <n>", "the rule to remove; it repeats", shared.parseToken),
      shared.allOption("rule").conflicts("token"),
    ],
    async run({ args: [name = ""], options }) {
      const tokens = options.all ? "all" : options.token;
      if (!tokens) throw new HitctlError("USAGE", "no rule is given", { hint: "give --token N, or --all" });
      const detached = await (await service()).detachRules(name, tokens);
      const note = `detached ${plural(detached.length, "rule")} from counter ${name}`;
      return confirmation<DetachJson>(note, { name, detached });
    },
  });
}
