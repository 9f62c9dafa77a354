/** The flags of `run`, and what a plain run, a gated one and `stat` all do with them. */
import type { Option } from "commander";
import type { Cleanup } from "../../common/cleanup.ts";
import { checkOrder } from "../../counting/result.ts";
import type { CommandUser } from "../../workload/user.ts";
import type { Workload } from "../../workload/workload.ts";
import { commonFormats } from "../../output/report.ts";
import { ReportFile } from "../../output/report-file.ts";
import * as shared from "../framework/counting-options.ts";
import type { Invocation } from "../framework/define.ts";
import {
  durationOption,
  flag,
  pathOption,
  valueOption,
  backendOption,
  type Flag,
  type OptionsOf,
} from "../framework/options.ts";
import { flameGraphOption, stackFormats } from "../framework/stack-output.ts";
import { gateGroup, nameOption } from "./gate-options.ts";
import type { RunRequest } from "../../features/run/run.ts";

export const countFormats = [...commonFormats, "prometheus", ...stackFormats] as const;

/** What `run` and `stat` share. */
export const countOptions = (outputHelp: string) =>
  [
    ...shared.probeOptions(),
    ...shared.keyOptions(),
    ...shared.amountOptions(),
    flag("--per-cpu", "give a row for each CPU"),
    ...shared.rowOptions(),
    pathOption("-o, --output <file>", outputHelp),
    flameGraphOption(),
    nameOption(),
    backendOption(),
  ] as const;

export const noPatchOption = (): Flag<"--patch", boolean> =>
  flag("--no-patch", "under ptrace: stop the command at every hit, and put no counting code into it") as Option;

export const runOptions = () =>
  [
    ...countOptions("write the report there, and leave the command's streams alone"),
    flag("--wait-tree", "wait for every process that the command started"),
    durationOption("--timeout <time>", "end the command and all that it started after this long, report, and exit 124"),
    valueOption("--user <user>", "run the command as this user, by name or uid, while hitctl stays root"),
    noPatchOption(),
    ...gateGroup("run the command this many times"),
  ] as const;

export type RunOptions = OptionsOf<typeof runOptions>;
export type CountOptions = Omit<RunOptions, "waitTree" | "patch" | "timeout" | "user">;

export function requestOf(options: CountOptions, [program, ...programArguments]: readonly string[]): RunRequest {
  const { event = ["syscall:*"], sum, ustMode, perCpu = false, zeros = false } = options;
  const rule = { ...shared.eventRuleOf({ ...options, event }, {}), token: "1", sum, ustMode };
  const shape = shared.keyedShapeOf(options);
  checkOrder(options.sort, shape);
  return { shape, rule, program, programArguments, perCpu, zeros };
}

/** The file of -o, which `cleanup` owns. */
export const reportFileOf = ({ output }: Pick<CountOptions, "output">, cleanup: Cleanup): ReportFile | undefined =>
  output === undefined ? undefined : cleanup.own(new ReportFile(output));

async function userOf(name: string): Promise<CommandUser> {
  const { accountOf } = await import("../../targets/users.ts");
  return new (await import("../../workload/user.ts")).CommandUser(accountOf(name));
}

export async function workloadOf(
  invocation: Invocation<Pick<RunOptions, "output" | "waitTree" | "patch" | "timeout" | "user">>,
): Promise<Workload> {
  const { args, options, format } = invocation;
  const { prepareWorkload } = await import("../../workload/create.ts");
  const stdoutToStderr = format !== "table" && options.output === undefined;
  const { waitTree = false, patch: mayPatch, timeout } = options;
  const timeLimit =
    timeout === undefined ? undefined : (await import("../../workload/time-limit.ts")).timeLimitOf(timeout);
  const user = options.user === undefined ? undefined : await userOf(options.user);
  return prepareWorkload({ argumentCount: args.length, waitTree, mayPatch, stdoutToStderr, timeLimit, user });
}
