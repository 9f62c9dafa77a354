import type { Command } from "commander";
import { HitctlError } from "../../common/errors.ts";
import { defineCommand } from "../framework/define.ts";
import { isStackFormat } from "../framework/stack-output.ts";
import { hasGates } from "../run/gate-options.ts";
import { countFormats } from "../run/options.ts";
import { statOptions } from "./options.ts";

export function register(parent: Command): void {
  defineCommand(parent, {
    usage: "stat",
    summary: "count the events of running processes, once",
    description:
      "It gives the answer of hitctl run, on stdout, after --duration, at Ctrl-C or when the target has gone. With " +
      "no -e it counts syscall:*. It needs a target or -a, and leaves nothing behind, however it ends.\n\n" +
      "The intervals of --interval add up to the total, which comes last. The exit status is 123 if a gate fails.",
    examples: [
      "hitctl stat --unit nginx --duration 10s",
      "hitctl stat -e 'syscall-exit:*' --filter 'ret < 0' --by event,errno --tree 4242 --interval 1s --json",
      "hitctl stat -e syscall-exit:fsync --by 'path(fd)' --stats duration --unit postgresql",
      "hitctl stat -e tracepoint:block:block_rq_complete --since tracepoint:block:block_rq_issue --match dev,sector --stats duration -a",
      "hitctl stat -e tracepoint:sched:sched_switch --by kstack,ustack --tree 4242 --format folded",
      "hitctl stat -e syscall:fsync --max '*=100' --tree 4242 --duration 1m",
    ],
    formats: countFormats,
    options: statOptions(),
    async run(invocation) {
      const { options, format } = invocation;
      if ((format === "prometheus" || isStackFormat(format)) && options.interval !== undefined) {
        throw new HitctlError("USAGE", `--format ${format} has no place for intervals`, {
          hint: "leave out --interval, or scrape a named counter with hitctl serve",
        });
      }
      if (hasGates(options)) await (await import("./gated.ts")).statWithGates(invocation);
      else await (await import("./count.ts")).statPlain(invocation);
    },
  });
}
