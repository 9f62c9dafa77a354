import type { Command } from "commander";
import { withCleanup } from "../../common/cleanup.ts";
import { withEnd, withName } from "../../output/report.ts";
import { defineCommand, type Invocation } from "../framework/define.ts";
import { backendOf } from "../framework/options.ts";
import { stderr } from "../../output/sink.ts";
import { checkKeyedByStack, checkStackOutput, countsReportFor, withCountedStacks } from "../framework/stack-output.ts";
import { hasGates } from "./gate-options.ts";
import { countFormats, reportFileOf, requestOf, type RunOptions, runOptions, workloadOf } from "./options.ts";

async function runPlain(invocation: Invocation<RunOptions>): Promise<void> {
  const { options, format, print, setStatus } = invocation;
  const { checkRun, countWorkload } = await import("../../features/run/run.ts");
  const backend = backendOf(options);
  const request = checkRun(requestOf(options, invocation.args), backend);
  checkKeyedByStack(request.shape.by, options, format);
  await checkStackOutput(options, format);
  await withCleanup(async (cleanup) => {
    const file = reportFileOf(options, cleanup);
    const { result, end } = await countWorkload(request, await workloadOf(invocation), backend, options);
    const report = withEnd(countsReportFor(result, options, format, stderr), end);
    if (format === "prometheus") {
      const { runMetrics } = await import("../../features/metrics/prometheus.ts");
      report.formats = { prometheus: () => runMetrics(result, { end, name: options.name }) };
    }
    await print(withName(await withCountedStacks(report, result, options, format), options.name), file?.begin());
    setStatus(end.status);
  });
}

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "run <command...>",
    summary: "run a command, and count its events and those of all it starts",
    description:
      "With no -e it counts syscall:*. A table goes to stderr, as with time. Any other format goes to stdout, and " +
      "the command's own stdout is then joined to stderr.\n\n" +
      "Without root it counts system calls, functions and markers through ptrace. Counts by name then run at nearly " +
      "full speed, those of system calls only with --wait-tree.\n\n" +
      "The exit status is the command's. If that is 0 and a gate fails, it is 123. An inexact result fails every " +
      "gate unless --allow-inexact is given, and a limit on something that is not being counted is an error.",
    examples: [
      "hitctl run -- ls /",
      "hitctl run -e syscall:fsync --json -- ./test.sh | jq .total",
      "hitctl run -e 'syscall-exit:*' --filter 'ret < 0' --by event,errno -- make",
      "hitctl run -e syscall:write --by 'log2(count)' -- ./server",
      "hitctl run -e syscall-exit:fsync --stats duration -- ./test.sh",
      "hitctl run -e syscall:futex --by caller --lines -- ./app",
      "hitctl run -e uprobe:libc:malloc --by ustack --sum arg0 --flamegraph allocs.html -- ./app",
      "hitctl run --max 'syscall:fsync=50' --max 'syscall:open*=2000' -- npm test",
      "hitctl run --repeat 5 --ignore @noisy --tolerance 5% --explain --save-baseline counts.json -- ./app",
      "hitctl run --baseline counts.json --retry 2 --explain --format markdown -- ./app",
    ],
    wraps: true,
    formats: countFormats,
    options: runOptions(),
    async run(invocation) {
      await (hasGates(invocation.options)
        ? (await import("./gated.ts")).runWithGates(invocation)
        : runPlain(invocation));
    },
  });
}
