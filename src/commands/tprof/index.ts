import type { Command } from "commander";
import { defineGroup } from "../framework/define.ts";
import { register as registerAnalyze } from "./analyze.ts";
import { register as registerControl } from "./control.ts";
import { register as registerInfo } from "./info.ts";
import { register as registerMonitor } from "./monitor.ts";
import { register as registerTop } from "./top.ts";

export function register(parent: Command): void {
  const tprof = defineGroup(parent, {
    usage: "tprof",
    summary: "take and analyse sampling profiles",
    description:
      "Samples come from perf_event_open on Linux (the perf back end) and from /dev/tprof on NetBSD 10 (the tprof " +
      "back end). The tprof back end has not been run on NetBSD: it is tested only against a stand-in device.",
    examples: [
      "hitctl tprof monitor -g -o prof.out -- ./app",
      "hitctl tprof start --pid 4242 -o prof.out",
      "hitctl tprof stop",
      "hitctl tprof analyze -s prof.out",
    ],
  });
  for (const registerVerbs of [registerInfo, registerControl, registerMonitor, registerAnalyze, registerTop]) {
    registerVerbs(tprof);
  }
}
