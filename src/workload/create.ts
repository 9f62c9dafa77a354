import { HitctlError } from "../common/errors.ts";
import type { Workload } from "./workload.ts";
import { hasTrampoline } from "../sys/child/trampoline.ts";
import { inheritance, lastArguments } from "./inheritance.ts";
import { NativeWorkload, type Launch } from "./native.ts";
import { PortableWorkload } from "./portable.ts";

export interface WorkloadOptions extends Pick<Launch, "timeLimit" | "user"> {
  /** The command is this many words from the end of hitctl's own command line. */
  argumentCount: number;
  waitTree: boolean;
  mayPatch?: boolean;
  /** Joins the command's stdout to stderr, so that a report can have stdout to itself. */
  stdoutToStderr: boolean;
}

/** Must be called before any probe is attached, because it starts a helper process, which is no part of the workload. */
export function prepareWorkload(options: WorkloadOptions): Workload {
  const { argumentCount, waitTree, mayPatch = true, ...others } = options;
  const [name, ...rest] = lastArguments(argumentCount);
  if (name === undefined) {
    throw new HitctlError("USAGE", "there is no command to run", { hint: "put it after --, as in: -- ls /" });
  }
  const launch: Launch = { words: [name, ...rest], inherited: inheritance(), waitTree, mayPatch, ...others };
  return hasTrampoline() ? new NativeWorkload(launch) : new PortableWorkload(launch);
}
