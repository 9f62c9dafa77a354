/** `tprof analyze` beside `perf report`, on profiles of one workload: Node at work, with its 100,000 symbols. */
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { bestInterleaved, execute, hitctl, peakMegabytes } from "./support/measure.js";

const RECORD_SIZE = 24;
const PERIOD_NS = 20_000;

/** perf mounts tracefs if it can, and leaves it mounted. */
const perf = ["unshare", "--mount", "perf"];

const busyFor = (ms) => [
  process.execPath,
  "-e",
  `const value = Array.from({ length: 2000 }, (_, i) => ({ id: i, name: "item " + i, share: i / 7 }));
   for (const end = Date.now() + ${ms}; Date.now() < end; ) JSON.parse(JSON.stringify(value)).sort((a, b) => a.name.localeCompare(b.name));`,
];

/** Repeats the samples of a real profile until there are `count`, under the mappings that it ended with. */
function stretch(profile, count, path) {
  const samples = readFileSync(profile);
  writeFileSync(path, "");
  for (let left = count * RECORD_SIZE; left > 0; left -= samples.length)
    appendFileSync(path, samples.subarray(0, left));
  const records = readFileSync(`${profile}.meta`, "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const stretched = [
    ...records.filter(({ type }) => type !== "samples" && type !== "end"),
    { ...records.find(({ type }) => type === "samples"), count },
    { ...records.at(-1), samples: count },
  ];
  writeFileSync(`${path}.meta`, stretched.map((record) => `${JSON.stringify(record)}\n`).join(""));
  return path;
}

export default async function analyze({ quick, rounds, scratch }) {
  const workload = busyFor(quick ? 300 : 15_000);
  const [recorded, perfData] = [join(scratch, "recorded.out"), join(scratch, "perf.data")];
  execute([hitctl, "tprof", "monitor", "-e", `cpu-clock,=${PERIOD_NS}`, "-o", recorded, "--", ...workload]);
  const perfRecord = [...perf, "record", "--no-buildid-cache", "-e", "cpu-clock", "-c", `${PERIOD_NS}`, "-o", perfData];
  const perfSamples = Number(/\((\d+) samples\)/.exec(execute([...perfRecord, "--", ...workload]).stderr)[1]);

  const many = quick ? 200_000 : 10_000_000;
  const counts = { equal: perfSamples, quarter: many / 4, many };
  const files = Object.fromEntries(
    Object.entries(counts).map(([name, count]) => [name, stretch(recorded, count, join(scratch, name))]),
  );
  const command = (name, ...flags) => [hitctl, "tprof", "analyze", ...flags, files[name]];
  const nsPerSample = (words, count) => () => (execute(words).ms * 1e6) / count;
  const best = await bestInterleaved(rounds, {
    perf: nsPerSample([...perf, "report", "--stdio", "-i", perfData], perfSamples),
    ...Object.fromEntries(
      Object.entries(counts).map(([name, count]) => [name, nsPerSample(command(name, "-s"), count)]),
    ),
  });
  return [
    {
      name: `analyze -s, per sample of ${perfSamples}`,
      unit: "ns",
      value: best.equal,
      peer: "perf report --stdio",
      peerValue: best.perf,
      atMost: 1,
    },
    {
      name: `analyze -s, per sample of ${many}`,
      unit: "ns",
      value: best.many,
      peer: "a quarter as many",
      peerValue: best.quarter,
      atMost: 1.1,
    },
    {
      name: `analyze, peak memory for ${many} samples`,
      unit: "MB",
      value: peakMegabytes(command("many")),
      atMost: 300,
    },
  ];
}
