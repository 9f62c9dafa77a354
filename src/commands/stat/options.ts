/** The flags of `stat`, most of which `top -e` takes too. */
import type { RunRequest } from "../../features/run/run.ts";
import type { StatSettings } from "../../features/stat/stat.ts";
import { parseInterval } from "../counter/watch.ts";
import { valueOption, type OptionsOf } from "../framework/options.ts";
import { lookOptions, requiredScope } from "../framework/target-options.ts";
import { dieIfStalled } from "../framework/until-stopped.ts";
import { gateGroup } from "../run/gate-options.ts";
import { countOptions, requestOf } from "../run/options.ts";

export const statOptions = () =>
  [
    ...countOptions("write the report there"),
    valueOption("--interval <time>", "also give the counts of each such stretch of time, such as 1s", parseInterval),
    ...lookOptions(),
    ...gateGroup("count this many times for --duration"),
  ] as const;

export type StatOptions = OptionsOf<typeof statOptions>;

/** Finds the target. From here on a signal asks for the result. */
export async function settingsOf(options: StatOptions): Promise<StatSettings> {
  const scope = await requiredScope(options);
  const [{ resolveTarget }, { endingSignal }] = [
    await import("../../targets/resolve.ts"),
    await import("../../targets/ending.ts"),
  ];
  const interrupted = endingSignal().then(dieIfStalled);
  return { target: resolveTarget(scope), duration: options.duration, interrupted };
}

export function statRequestOf(options: StatOptions, { target }: StatSettings): RunRequest {
  const request = requestOf(options, []);
  return { ...request, rule: { ...request.rule, scope: target.scope } };
}
