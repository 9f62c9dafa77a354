import { execFileSync, spawnSync } from "node:child_process";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const hitctl = join(root, "bin/hitctl");

/** Runs a command to its end and returns its output and wall time. Any status but 0 is an error. */
export function execute([command, ...args], options = {}) {
  const start = process.hrtime.bigint();
  const result = spawnSync(command, args, { encoding: "utf8", maxBuffer: 1 << 30, ...options });
  const ms = Number(process.hrtime.bigint() - start) / 1e6;
  if (result.status !== 0) {
    throw new Error(`${command} ${args.join(" ")}: ${result.error ?? result.stderr ?? result.status}`);
  }
  return { stdout: result.stdout, stderr: result.stderr, ms };
}

/** The results of each contender by round, taking turns so that noise on the machine falls on all alike. */
export async function inTurns(rounds, contenders) {
  const results = {};
  for (let round = 0; round < rounds; round++) {
    for (const [name, measure] of Object.entries(contenders)) (results[name] ??= []).push(await measure());
  }
  return results;
}

/** The lowest result of each contender. */
export async function bestInterleaved(rounds, contenders) {
  const results = Object.entries(await inTurns(rounds, contenders));
  return Object.fromEntries(results.map(([name, values]) => [name, Math.min(...values)]));
}

const ascending = (values) => values.toSorted((a, b) => a - b);
const median = (values) => (ascending(values)[values.length >> 1] + ascending(values)[(values.length - 1) >> 1]) / 2;

/**
 * The members of a figure whose two sides were measured in the same rounds. Its ratio is the median of those of the
 * rounds, so that a machine that changes its speed does not move it. `margin` is half its 95% confidence interval.
 */
export function paired(values, peerValues) {
  const ratios = ascending(values.map((value, round) => value / peerValues[round]));
  const outside = Math.max(0, Math.floor(ratios.length / 2 - Math.sqrt(ratios.length)));
  const margin = (ratios.at(-1 - outside) - ratios[outside]) / 2;
  return { value: median(values), peerValue: median(peerValues), ratio: median(ratios), margin };
}

/** Peak resident memory of a command, in MB, by GNU time. */
export function peakMegabytes(command, options) {
  const { stderr } = execute(["/usr/bin/time", "-f", "peak %M", ...command], options);
  return Number(/peak (\d+)\s*$/.exec(stderr)[1]) / 1024;
}

/** Compiles a C file, given by its path in the checkout, into `directory`. */
export function compile(source, directory, flags = []) {
  const program = join(directory, basename(source, ".c"));
  execFileSync("cc", ["-O2", "-pthread", "-o", program, join(root, source), ...flags]);
  return program;
}
