/** Listing, exporting and scraping 1,000 counters, beside a tenth of them. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { withServer } from "./serve.js";
import { bestInterleaved, execute, hitctl } from "./support/measure.js";

const MAX_ROUNDS = 7;

/** Each counter has a rule with a target, on a tracepoint that seldom fires. */
function create(count, scratch) {
  const counter = { probes: "tracepoint:task:task_rename", by: ["comm"], max_keys: 64, pid: process.pid };
  const counters = Object.fromEntries(Array.from({ length: count }, (_, i) => [`c${i}`, counter]));
  const file = join(scratch, "counters.json");
  writeFileSync(file, JSON.stringify({ version: 1, counters }));
  execute([hitctl, "apply", file]);
}

function timesFor(count, rounds) {
  const checked = ({ stdout, ms }, pattern) => {
    const found = stdout.match(pattern)?.length;
    if (found !== count) throw new Error(`${found} of ${count} counters were shown`);
    return ms;
  };
  const wasRead = /^hitctl_up\{.* 1$/gm;
  return withServer((scrape) =>
    bestInterleaved(Math.min(rounds, MAX_ROUNDS), {
      "`counter list`": () => checked(execute([hitctl, "counter", "list"]), / enabled /g),
      "`export`": () => checked(execute([hitctl, "export"]), wasRead),
      async "A scrape"() {
        const start = performance.now();
        return checked({ stdout: await scrape(), ms: performance.now() - start }, wasRead);
      },
    }),
  );
}

export default async function manyCounters({ quick, rounds, scratch }) {
  const count = quick ? 50 : 1000;
  create(count / 10, scratch);
  const few = await timesFor(count / 10, rounds);
  create(count, scratch);
  return Object.entries(await timesFor(count, rounds)).map(([name, value]) => ({
    name: `${name} of ${count.toLocaleString("en-US")} counters`,
    unit: "ms",
    value,
    peer: "a tenth of them",
    peerValue: few[name],
    atMost: 10,
  }));
}
