/** Large results: a million keys beside bpftool, and the memory that each form of output takes. */
import { bestInterleaved, compile, execute, hitctl, peakMegabytes } from "./support/measure.js";
import { waitingCalls } from "./support/peers.js";

const DISCARD = { stdio: ["ignore", "ignore", "pipe"] };
/** bpftool takes seconds for each. */
const MAX_ROUNDS = 7;
const AGGREGATE = ["counter", "aggregate", "many"];

const timeOf = (args) => execute([hitctl, ...args], DISCARD).ms;
const peakOf = (args) => peakMegabytes([hitctl, ...args], DISCARD);
const destroy = () => execute([hitctl, "counter", "destroy", "many"]);
const grouped = (count) => count.toLocaleString("en-US");
const byDescriptor = (keys, by = "fd") => ["-e", "syscall:write", "--by", by, "--max-keys", `${keys}`];

async function fill(program, keys, by) {
  const calls = waitingCalls(program, keys);
  execute([hitctl, "counter", "create", "many", ...byDescriptor(keys, by), "--pid", calls.pid]);
  await calls.go();
  await calls.ended;
  // An attached rule would slow bpftool's many system calls.
  execute([hitctl, "counter", "detach", "many", "--all"]);
  const { rows } = JSON.parse(execute([hitctl, ...AGGREGATE, "--json"]).stdout);
  if (rows.length !== keys) throw new Error(`${rows.length} of ${keys} keys were counted`);
}

/** The times of bpftool, and of `counter aggregate` with each set of flags. */
function timesOf(variants, rounds) {
  const map = execute(["find", process.env.HITCTL_STATE_DIR, "-name", "bank-0"]).stdout.trim();
  return bestInterleaved(Math.min(rounds, MAX_ROUNDS), {
    ...Object.fromEntries(variants.map((flags) => [flags, () => timeOf([...AGGREGATE, ...flags.split(" ")])])),
    bpftool: () => execute(["bpftool", "map", "dump", "-j", "pinned", map], DISCARD).ms,
  });
}

export default async function manyKeys({ quick, rounds, scratch }) {
  const program = compile("bench/support/distinct-calls.c", scratch);
  const [keys, cells] = quick ? [10_000, 40_000] : [1_000_000, 4_000_000];
  const reading = `Reading ${grouped(keys)} keys`;
  const memory = (name, value, atMost = 150) => ({ name: `${name}: peak memory`, unit: "MB", value, atMost });

  await fill(program, keys / 10);
  const tenth = await timesOf(["--json"], rounds);
  destroy();

  await fill(program, keys);
  const variants = ["--json", "--format csv", "--format table", "--format markdown", "--limit 10"];
  const times = await timesOf(variants, rounds);
  const beside = { unit: "ms", peer: "bpftool map dump -j", peerValue: times.bpftool };
  const linear = { unit: "ms", peer: "a tenth of the keys", peerValue: tenth["--json"], atMost: 10 };
  const figures = [
    ...variants.map((flags) => ({ name: `${reading}, \`${flags}\``, value: times[flags], ...beside, atMost: 0.25 })),
    { name: `${reading}, \`--json\``, value: times["--json"], ...linear },
    ...variants.map((flags) => memory(`${reading}, \`${flags}\``, peakOf([...AGGREGATE, ...flags.split(" ")]))),
    memory(`${reading} by CPU`, peakOf(["counter", "read", "many", "--json"])),
    memory(`\`export\` of ${grouped(keys)} keys`, peakOf(["export"])),
    memory(`${reading}, \`--reset\``, peakOf([...AGGREGATE, "--reset", "--json"])),
  ];
  destroy();

  await fill(program, keys, "comm,fd");
  figures.push(memory(`${reading} of a string and a number`, peakOf([...AGGREGATE, "--json"])));
  destroy();

  const run = [hitctl, "run", ...byDescriptor(keys), "--json", "-o", "/dev/null", "--", program, `${keys}`];
  figures.push(memory(`\`run\` with ${grouped(keys)} keys`, peakMegabytes(run, { input: "\n" })));

  execute([hitctl, "counter", "create", "many", "--size", `${cells}`]);
  return [
    ...figures,
    memory(`\`--zeros\` on ${grouped(cells)} cells`, peakOf([...AGGREGATE, "--zeros", "--json"]), 200),
  ];
}
