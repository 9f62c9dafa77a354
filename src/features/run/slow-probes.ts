/** Notices when the kernel's uprobes have taken much of a command's time. */
import type { Query } from "../../query/query.ts";
import { readStat } from "../../sys/proc.ts";

/** A kernel uprobe takes up to about this long, where the kernel must step over the probed instruction. */
const DEAREST_HIT_SECONDS = 10e-6;
const LEAST_HITS = 100_000n;
const LEAST_SECONDS = 0.25;
const TICKS_PER_SECOND = 100;

const kernelSeconds = (): number => (readStat("self")?.childrenKernelTicks ?? 0) / TICKS_PER_SECOND;

/** The times are the command's, in seconds. Undefined unless the probes have clearly slowed it. */
export function probeCostNotice(query: Query, hits: bigint, elapsed: number, inKernel: number): string | undefined {
  const cost = Math.min(inKernel, Number(hits) * DEAREST_HIT_SECONDS);
  if (query.sum || hits < LEAST_HITS || cost < Math.max(LEAST_SECONDS, elapsed / 3)) return undefined;
  const isByName =
    !(query.filter ?? query.stats ?? query.since) &&
    query.columns.every(({ name }) => name === "event") &&
    query.probes.every(({ kind }) => kind !== "uretprobe");
  return (
    `${hits.toLocaleString("en-US")} hits of kernel uprobes slowed the command, which spent ${inKernel.toFixed(1)} s in the kernel; ` +
    `--backend ptrace counts ${isByName ? "them" : "plain entries, by name alone,"} in nanoseconds each`
  );
}

/** Called just before the command runs. What it returns is given the total afterwards, and may have a line to say. */
export function watchProbeCost(query: Query): (hits: bigint) => string | undefined {
  const [began, before] = [performance.now(), kernelSeconds()];
  return (hits) => probeCostNotice(query, hits, (performance.now() - began) / 1000, kernelSeconds() - before);
}
