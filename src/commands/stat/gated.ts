/** `stat` with any of the gate flags. */
import { HitctlError } from "../../common/errors.ts";
import { hasGone } from "../../counting/caveats.ts";
import { timedReport } from "../../features/stat/report.ts";
import type { Invocation } from "../framework/define.ts";
import { withGates } from "../run/gated.ts";
import { countTarget } from "./count.ts";
import { settingsOf, statRequestOf, type StatOptions } from "./options.ts";

export function statWithGates(invocation: Invocation<StatOptions>): Promise<void> {
  const { options } = invocation;
  const { duration, interval } = options;
  return withGates(invocation, async () => {
    const again = (["repeat", "retry", "explain"] as const).find((name) => options[name] !== undefined);
    if (again && (duration === undefined || interval !== undefined)) {
      throw new HitctlError("USAGE", `--${again} needs --duration, and cannot go with --interval`, {
        hint: "it makes further counts of that length",
      });
    }
    const settings = await settingsOf(options);
    let isInterrupted = false;
    void settings.interrupted.then(() => (isInterrupted = true));
    return {
      requestOf: (counting) => statRequestOf({ ...options, ...counting }, settings),
      prepare: async (file) => async (request, backend) => {
        const { result, seconds } = await countTarget({ invocation, settings, file }, request, backend);
        return { result, seconds, isCutShort: isInterrupted || hasGone(result.caveats) };
      },
      finish: (report, { result, seconds }) =>
        timedReport(report, { result, seconds, hadIntervals: interval !== undefined }),
    };
  });
}
