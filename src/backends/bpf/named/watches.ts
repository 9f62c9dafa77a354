/** Reads what the rules of a named object have seen of the files that their scopes run. */
import type { Cleanup } from "../../../common/cleanup.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { readWatch } from "../watch/doubts.ts";
import { SeenFiles, type WatchMap } from "../watch/seen-files.ts";
import type { PinMetadata } from "./metadata.ts";
import type { StoredPins } from "./store.ts";

export interface WatchesReading {
  caveats: Caveat[];
  /** For a reset. */
  restart(): void;
}

export function readWatches(
  { stored, metadata, cleanup }: { stored: StoredPins; metadata: PinMetadata; cleanup: Cleanup },
  tokens: readonly string[],
): WatchesReading {
  const readings = tokens.flatMap((token) => {
    const record = metadata.watches?.[token];
    const open = (name: WatchMap): BpfMap | undefined => stored.ruleDirectory(token).openMap(name, cleanup);
    const [seen, verdicts, watch] = [open("seen"), open("verdicts"), open("watch")];
    // Another command may be detaching the rule.
    if (!record || !seen || !verdicts || !watch) return [];
    return [{ token, ...readWatch(new SeenFiles((name) => ({ seen, verdicts, watch })[name]), record) }];
  });
  const restart = (): void => {
    const latest = stored.readMetadata();
    for (const reading of readings) {
      const record = latest.watches?.[reading.token];
      if (record) record.doubts = reading.restart();
    }
    stored.writeMetadata(latest);
  };
  return { caveats: readings.flatMap(({ caveats }) => caveats), restart };
}
