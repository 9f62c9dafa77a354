/** The commands that profile or count a command of their own or a target, with no holder. */
import { constants } from "node:os";
import type { Command } from "commander";
import { ALL_COUNTERS, type EventSpec, type Profile, type ProfileRequest } from "../../counting/sampler.ts";
import { ReportFile } from "../../output/report-file.ts";
import { type Report, withElapsed, withEnd } from "../../output/report.ts";
import { stdout } from "../../output/sink.ts";
import type { CommandProfile } from "../../features/profiler/profile-command.ts";
import { countsReport, monitorReport } from "../../features/profiler/report/status.ts";
import { defineCommand, type Invocation } from "../framework/define.ts";
import { backendOf, backendOption, durationOption, flag, pathOption, type OptionsOf } from "../framework/options.ts";
import { lookOptions, refuseTarget, requiredScope } from "../framework/target-options.ts";
import {
  EVENT_SYNTAX,
  eventOption,
  eventsOf,
  fileOptions,
  frequencyOption,
  sampleFileOf,
  service,
  targetService,
} from "./options.ts";

const SCOPE =
  "On Linux this covers the command and all its descendants; on NetBSD, the whole machine while the command runs. " +
  "The exit status is the command's.";

const commandOptions = () =>
  [flag("--wait-tree", "also wait for the processes that the command leaves running"), backendOption()] as const;

async function launch(
  {
    args,
    options,
    format,
  }: Invocation<OptionsOf<typeof commandOptions> & { event?: EventSpec[]; frequency?: number; wholeSystem?: boolean }>,
  request: Pick<ProfileRequest, "output" | "stacks" | "bufferSize" | "stackSize">,
  reportFile?: ReportFile,
): Promise<CommandProfile> {
  const { prepareWorkload } = await import("../../workload/create.ts");
  const { profileCommand } = await import("../../features/profiler/profile-command.ts");
  const backend = backendOf(options);
  const stdoutToStderr = format !== "table" && !reportFile;
  const workload = prepareWorkload({ argumentCount: args.length, waitTree: options.waitTree ?? false, stdoutToStderr });
  const target = { kind: options.wholeSystem ? "system" : "command" } as const;
  return profileCommand(backend, { ...request, events: eventsOf(options), mask: ALL_COUNTERS, target }, workload);
}

/** Waits for the command, showing the counters every `interval` and, as tprof(8) does, on BSD's SIGINFO. */
async function follow(
  { current, done }: CommandProfile,
  show: (profile: Profile) => Promise<void>,
  interval?: number,
): CommandProfile["done"] {
  // An interim report that fails must not abandon the command; the final one meets the same fault.
  let shown = Promise.resolve();
  const showNow = (): void => {
    shown = shown.then(async () => {
      const profile = await current();
      if (profile.status.runningMask !== 0) await show(profile);
    });
    shown = shown.catch(() => {});
  };
  if ("SIGINFO" in constants.signals) process.on("SIGINFO", showNow);
  const timer = interval === undefined ? undefined : setInterval(showNow, interval);
  if (timer) showNow();
  try {
    return await done;
  } finally {
    clearInterval(timer);
    await shown;
  }
}

export function register(tprof: Command): void {
  defineCommand(tprof, {
    usage: "monitor [command...]",
    summary: "sample a command or running processes into a file",
    description:
      `${SCOPE}\n\nWith a target or -a in place of a command, it ends after --duration, at Ctrl-C or when the ` +
      `target has gone, with status 0.\n\n${EVENT_SYNTAX}`,
    examples: [
      "hitctl tprof monitor -g -o prof.out -- ./app",
      "hitctl tprof monitor -F 99 --tree 4242 --duration 30s",
      "hitctl tprof monitor -e page-faults:u,=1 -- ./app  # where each page fault happens",
    ],
    options: [
      eventOption(),
      frequencyOption(),
      ...fileOptions(),
      ...commandOptions(),
      ...lookOptions("every process, with a command or without"),
    ],
    wraps: true,
    async run(invocation) {
      const { args, options, print, setStatus } = invocation;
      const { callGraph: stacks = false, bufferSize, stackSize } = options;
      const sampling = { output: sampleFileOf(options), stacks, bufferSize, stackSize };
      if (args.length === 0) {
        const { profileTarget, profileTargetOf } = await targetService();
        const targeted = profileTargetOf(await requiredScope(options, ", or a command after --"));
        const request = { ...sampling, ...targeted, events: eventsOf(options), mask: ALL_COUNTERS };
        const profile = await profileTarget(backendOf(options), request, options.duration);
        (await service()).checkCompleted(profile);
        await print(withElapsed(monitorReport(profile), profile.seconds), stdout);
        return undefined;
      }
      refuseTarget(options);
      const running = await launch(invocation, sampling);
      const { profile, end } = await follow(running, (now) => print(countsReport(now)));
      (await service()).checkCompleted(profile);
      setStatus(end.status);
      return withEnd(monitorReport(profile), end);
    },
  });

  defineCommand(tprof, {
    usage: "count <command...>",
    summary: "run a command and count events on each CPU, without samples",
    description: `${SCOPE}\n\nAn event is NAME[:uk]; the letters pick user mode, kernel mode or both.`,
    examples: ["hitctl tprof count -e page-faults -e context-switches -i 0.5 -- make"],
    options: [
      eventOption(),
      durationOption("-i, --interval <seconds>", "also show the totals at the start, and this often"),
      pathOption("-o, --output <file>", "write the report to this file, and leave the command's streams alone"),
      flag("-a, --whole-system", "cover every process while the command runs, as NetBSD always does"),
      ...commandOptions(),
    ],
    wraps: true,
    async run(invocation) {
      const { options, print, setStatus } = invocation;
      const file = options.output === undefined ? undefined : new ReportFile(options.output);
      const show = (report: Report<object>): Promise<void> => print(report, file?.begin());
      try {
        const running = await launch(invocation, { output: { kind: "none" }, stacks: false }, file);
        const { profile, end } = await follow(running, (now) => show(countsReport(now)), options.interval);
        await show(withEnd(countsReport(profile), end));
        setStatus(end.status);
      } finally {
        file?.close();
      }
    },
  });
}
