/** A scrape beside one `hitctl export` process, and the memory of `serve` over many scrapes. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { bestInterleaved, compile, execute, hitctl } from "./support/measure.js";

const FEW_SERIES = 100;

/** A counter with one key for each of `keys` descriptors. */
async function fillCounter(program, name, keys) {
  const workload = spawn(program, { stdio: ["pipe", "ignore", "inherit"] });
  try {
    execute([hitctl, "counter", "create", name, "-e", "syscall:close", "--by", "comm,fd", "--pid", `${workload.pid}`]);
    workload.stdin.write(`fds=${keys}\n`);
  } finally {
    workload.stdin.end();
  }
  await once(workload, "exit");
}

export async function withServer(measure) {
  const server = spawn(hitctl, ["serve", "--listen", "127.0.0.1:0"], { stdio: ["ignore", "ignore", "pipe"] });
  try {
    const [line] = await once(server.stderr, "data");
    const [url] = /http:\S+/.exec(line) ?? [];
    if (!url) throw new Error(String(line));
    const residentMegabytes = () => /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${server.pid}/status`, "utf8"))[1] / 1024;
    return await measure(async () => (await fetch(url)).text(), residentMegabytes);
  } finally {
    server.kill();
  }
}

function checkSeries(text, expected) {
  const found = text.match(/^hitctl_hits_total/gm)?.length;
  if (found !== expected) throw new Error(`there are ${found} series, not ${expected}`);
}

async function scrapeCost(scrape, series, rounds) {
  const best = await bestInterleaved(rounds, {
    async scrape() {
      const start = performance.now();
      const text = await scrape();
      const ms = performance.now() - start;
      checkSeries(text, series);
      return ms;
    },
    export() {
      const { stdout, ms } = execute([hitctl, "export"]);
      checkSeries(stdout, series);
      return ms;
    },
  });
  const name = `\`serve\`: a scrape of ${series} series`;
  return { name, unit: "ms", value: best.scrape, peer: "`hitctl export`", peerValue: best.export, atMost: 1 };
}

/** The heap swings between collections, so each stretch of scrapes is judged by its peak. */
async function memoryGrowth(scrape, residentMegabytes, scrapes) {
  const peaks = [0, 0, 0, 0];
  for (let i = 0; i < scrapes; i++) {
    checkSeries(await scrape(), FEW_SERIES);
    const quarter = Math.floor((4 * i) / scrapes);
    peaks[quarter] = Math.max(peaks[quarter], residentMegabytes());
  }
  const name = `\`serve\`: memory in the last quarter of ${scrapes} scrapes of ${FEW_SERIES} series`;
  return { name, unit: "MB", value: peaks[3], peer: "in the second quarter", peerValue: peaks[1], atMost: 1.1 };
}

export default async function measure({ quick, rounds, scratch }) {
  const program = compile("test/workloads/tally.c", scratch);
  const [series, scrapes] = quick ? [500, 100] : [10_000, 10_000];
  await fillCounter(program, "few", FEW_SERIES);
  const memory = await withServer((scrape, resident) => memoryGrowth(scrape, resident, scrapes));
  await fillCounter(program, "many", series - FEW_SERIES);
  return [await withServer((scrape) => scrapeCost(scrape, series, rounds)), memory];
}
