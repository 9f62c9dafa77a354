import type { Command } from "commander";
import { withCleanup } from "../common/cleanup.ts";
import { BUFFER_SIZE_RANGE } from "../common/limits.ts";
import type { TraceSettings } from "../features/trace/trace.ts";
import { notice } from "../output/messages.ts";
import { caveatLine } from "../output/print.ts";
import { commonFormats } from "../output/report.ts";
import { isBrokenPipe, stderr, stdout } from "../output/sink.ts";
import { eventRuleOf, expressionsOption, linesOption, probeOptions } from "./framework/counting-options.ts";
import { defineCommand, type Invocation } from "./framework/define.ts";
import { backendOf, backendOption, flag, pathOption, sizeOption, type OptionsOf } from "./framework/options.ts";
import { lookOptions, refuseTarget, requiredScope } from "./framework/target-options.ts";
import { noPatchOption, reportFileOf, workloadOf } from "./run/options.ts";

const traceOptions = () =>
  [
    ...probeOptions(),
    expressionsOption("--capture <values>", "what each line holds; by default time, pid, comm, event and its fields"),
    linesOption(),
    sizeOption("--buffer-size <bytes>", "room for hits that are yet to be written, such as 64M", BUFFER_SIZE_RANGE),
    flag("--wait-tree", "with a command: wait for every process that it started"),
    noPatchOption(),
    pathOption("-o, --output <file>", "write the hits there, and leave a command's streams alone"),
    backendOption(),
    ...lookOptions(),
  ] as const;

type TraceInvocation = Invocation<OptionsOf<typeof traceOptions>>;

async function subjectOf(invocation: TraceInvocation): Promise<TraceSettings["subject"]> {
  const { args, options } = invocation;
  if (args.length === 0) {
    const scope = await requiredScope(options, ", or a command after --");
    return { target: (await import("../targets/resolve.ts")).resolveTarget(scope), duration: options.duration };
  }
  refuseTarget(options, options.wholeSystem ? "-a" : undefined);
  return { workload: await workloadOf(invocation) };
}

async function run(invocation: TraceInvocation): Promise<void> {
  const { args, options, format, setStatus } = invocation;
  const { event = ["syscall:*"], capture: captures, bufferSize, lines } = options;
  const { checkTrace, traceHits } = await import("../features/trace/trace.ts");
  const { traceCaveats, traceFormats, traceSummaryText } = await import("../features/trace/report.ts");
  const { endingSignal } = await import("../targets/ending.ts");
  const backend = backendOf(options);
  const subject = await subjectOf(invocation);
  const rule = eventRuleOf({ ...options, event }, "target" in subject ? subject.target.scope : {});
  const [program, ...programArguments] = args;
  const request = checkTrace({ ...rule, token: "1", captures, lines, bufferSize, program, programArguments }, backend);
  const { summary, isComplete, failure, end } = await withCleanup((cleanup) => {
    const file = reportFileOf(options, cleanup);
    return traceHits(request, backend, {
      subject,
      interrupted: endingSignal(),
      openOutput: () => (file?.begin() ?? (args.length > 0 && format === "table" ? stderr : stdout)).fd,
      formatFor: (stream) => traceFormats[format as keyof typeof traceFormats](stream, captures === undefined),
    });
  });
  if (format === "table" || format === "csv" || !isComplete) {
    [...traceCaveats(summary).map(caveatLine), traceSummaryText(summary)].forEach(notice);
  }
  // A reader that has had enough, as head has, is no reason to hide how the command ended.
  if (failure && !(end && isBrokenPipe(failure))) throw failure;
  if (end) setStatus(end.status);
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "trace [command...]",
    summary: "print a line for each hit of running processes or of a command",
    description:
      "With no -e it traces syscall:*. It needs a target, -a or a command, and leaves nothing behind, however it " +
      "ends. It ends after --duration, at Ctrl-C or when the target has gone, with the sum hits = delivered + lost.\n\n" +
      "With a command, the exit status is the command's. A table then goes to stderr, as with strace. Any other " +
      "format goes to stdout, and the command's own stdout is joined to stderr.",
    examples: [
      "hitctl trace -e syscall:openat --comm 'postgres*'",
      "hitctl trace -e 'syscall-exit:*' --filter 'ret < 0' -- ls /",
      "hitctl trace -e 'syscall-exit:*' --filter 'duration > 10ms' --tree 4242",
      "hitctl trace -e syscall:connect --capture 'comm,sockaddr(uservaddr)' -a",
      "hitctl trace -e syscall:openat --capture filename --tree 4242 --duration 5s --json",
    ],
    wraps: "if given a command",
    formats: [...commonFormats, "prometheus"],
    options: traceOptions(),
    run,
  });
}
