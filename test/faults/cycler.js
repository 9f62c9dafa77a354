/** cycler BACKEND PROBE PID: for each line of stdin, creates and destroys that many counters, then prints "done". */
import { createInterface } from "node:readline";
import { createCounter, destroyCounters } from "../../src/objects/counters.ts";

const [backend, probe, pid] = process.argv.slice(2);
const spec = {
  name: "cycled",
  shape: { kind: "keyed", by: ["event"], maxKeys: 16 },
  bitness: 64,
  globalSumStep: 0,
  coalesceHits: false,
  rules: [{ probes: [probe], directory: "/", scope: { pid: Number(pid) } }],
};

createInterface({ input: process.stdin }).on("line", async (count) => {
  for (let i = 0; i < Number(count); i++) {
    await createCounter(spec, backend);
    await destroyCounters([spec.name]);
  }
  console.log("done");
});
