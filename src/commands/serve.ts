import type { Command } from "commander";
import { explainFailure } from "../common/failure.ts";
import { DEFAULT_LISTEN, parseListenAddress } from "../features/metrics/listen-address.ts";
import { notice } from "../output/messages.ts";
import { chunksOf } from "../output/sink.ts";
import { zerosOption } from "./export.ts";
import { defineCommand } from "./framework/define.ts";
import { valueOption } from "./framework/options.ts";
import { untilStopped } from "./framework/until-stopped.ts";

async function metricsSource(zeros: boolean): Promise<() => Promise<Buffer[]>> {
  const { snapshotMetrics } = await import("../features/metrics/prometheus.ts");
  const { snapshotProblems } = await import("../features/metrics/report.ts");
  const { takeSnapshot } = await import("../features/metrics/observe.ts");
  let known: string[] = [];
  /** Each problem is logged when it begins, and not on every scrape. */
  const log = (problems: string[]): void => {
    problems.filter((problem) => !known.includes(problem)).forEach(notice);
    known = problems;
  };
  // A state directory that cannot be used is an error now, and not a server that fails every scrape.
  log(snapshotProblems(await takeSnapshot(zeros)));
  return async () => {
    try {
      const snapshot = await takeSnapshot(zeros);
      log(snapshotProblems(snapshot));
      return Array.from(chunksOf(snapshotMetrics(snapshot)), (chunk) => Buffer.from(chunk));
    } catch (error) {
      log([`a scrape failed: ${explainFailure(error).message}`]);
      throw error;
    }
  };
}

export function register(parent: Command): void {
  const { host, port } = DEFAULT_LISTEN;
  defineCommand(parent, {
    usage: "serve",
    summary: "answer Prometheus's scrapes with every counter, notifier and profile",
    description:
      "It is read-only, and listens on loopback unless --listen names another address. It has no authentication " +
      "and no TLS. Objects that are made later appear in the next scrape. SIGINT or SIGTERM ends it.",
    examples: ["hitctl serve --listen 127.0.0.1:9464"],
    formats: [],
    options: [
      valueOption("--listen <address:port>", `by default ${host}:${port}; port 0 takes a free one`, parseListenAddress),
      zerosOption(),
    ],
    async run({ options: { listen = DEFAULT_LISTEN, zeros = false } }) {
      const { serveMetrics } = await import("../features/metrics/server.ts");
      (await import("../features/metrics/observer.ts")).guardSuspension();
      const server = await serveMetrics(listen, await metricsSource(zeros));
      const stopped = untilStopped();
      notice(`serving ${server.url}`);
      if (!server.isLoopback)
        notice("whoever can reach that address can read every key, such as paths and process names");
      await stopped;
      server.close();
    },
  });
}
