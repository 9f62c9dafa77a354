import { bestInterleaved, compile, execute, hitctl, peakMegabytes } from "./support/measure.js";
import { waitingCalls } from "./support/peers.js";

const DISCARD = { stdio: ["ignore", "ignore", "pipe"] };

async function measure(keys, program, rounds) {
  const calls = waitingCalls(program, keys);
  execute([
    hitctl,
    "counter",
    "create",
    "many",
    "-e",
    "syscall:write",
    "--by",
    "fd",
    "--max-keys",
    `${keys}`,
    "--pid",
    calls.pid,
  ]);
  await calls.go();
  await calls.ended;
  const aggregate = [hitctl, "counter", "aggregate", "many", "--json"];
  const { rows } = JSON.parse(execute(aggregate).stdout);
  if (rows.length !== keys) throw new Error(`${rows.length} of ${keys} keys were counted`);
  const map = execute(["find", process.env.HITCTL_STATE_DIR, "-name", "bank-0"]).stdout.trim();
  const best = await bestInterleaved(rounds, {
    ms: () => execute(aggregate, DISCARD).ms,
    bpftool: () => execute(["bpftool", "map", "dump", "-j", "pinned", map], DISCARD).ms,
  });
  const megabytes = peakMegabytes(aggregate, DISCARD);
  execute([hitctl, "counter", "destroy", "many"]);
  return { ...best, megabytes, name: `Reading ${keys.toLocaleString("en-US")} keys` };
}

export default async function manyKeys({ quick, rounds, scratch }) {
  const program = compile("bench/support/distinct-calls.c", scratch);
  const keys = quick ? 1000 : 100_000;
  const [few, many] = [await measure(keys, program, rounds), await measure(10 * keys, program, rounds)];
  const linear = { peer: "a tenth of the keys", atMost: 10 };
  return [
    ...[few, many].map(({ name, ms, bpftool }) => ({
      name,
      unit: "ms",
      value: ms,
      peer: "bpftool map dump -j",
      peerValue: bpftool,
      atMost: 1,
    })),
    { name: many.name, unit: "ms", value: many.ms, peerValue: few.ms, ...linear },
    { name: `${many.name}: peak memory`, unit: "MB", value: many.megabytes, peerValue: few.megabytes, ...linear },
  ];
}
