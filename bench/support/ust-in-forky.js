/** The part of bench/ust.js that runs in the forky tree. Prints its figures as JSON. */
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { bestInterleaved, compile, execute, hitctl, root } from "./measure.js";

const { quick, rounds } = JSON.parse(process.argv[2]);
const hits = quick ? 100_000 : 10_000_000;
const scratch = "/run/bench";
mkdirSync(scratch);
process.env.LTTNG_HOME = scratch;

const flags = [`-I${join(root, "test/workloads/ust")}`, "-llttng-ust", "-llttng-ust-common"];
const [myapp, wide] = ["myapp", "wide"].map((name) => compile(`test/workloads/ust/${name}.c`, scratch, flags));
const timed = [myapp, `time ${hits}`];
const nanoseconds = (text) => Number(/([\d.]+) ns/.exec(text)[1]);

/** With LTTNG_UST_APP_PATH set, the program does not register with lttng-sessiond as well. */
function counted(runFlags, command, expected, options = { env: { ...process.env, LTTNG_UST_APP_PATH: scratch } }) {
  const result = execute([hitctl, "run", ...runFlags, "--json", "--", ...command], options);
  const { exact, total } = JSON.parse(result.stdout);
  if (!exact || total !== expected) throw new Error(`counted ${total} of ${expected} hits`);
  return result;
}

const start = await bestInterleaved(rounds, {
  node: () => execute(["node", "-e", "0"]).ms,
  alone: () => execute([wide]).ms,
  run: () => counted(["-e", "ust:wide:*"], [wide], 5050, {}).ms,
});

const lttng = (words) => execute(["lttng", "--no-sessiond", ...words.split(" ")]).stdout;
execFileSync("lttng-sessiond", ["--daemonize", "--no-kernel"], { stdio: "ignore" });
let cost;
try {
  lttng("create bench --no-output");
  lttng("add-map-channel --type=user --session=bench hits");
  lttng(
    "add-trigger --condition=event-rule-matches --type=user --name=myapp:tick " +
      "--action=incr-map-value --session=bench --channel=hits --type=user --key=tick",
  );
  lttng("start");
  cost = await bestInterleaved(rounds, {
    lttng: () => nanoseconds(execute(timed).stdout),
    hitctl: () => nanoseconds(counted(["-e", "ust:myapp:*"], timed, hits).stderr),
    notifiers: () =>
      nanoseconds(
        counted(["-e", "ust:myapp:*", "--ust-mode", "notifiers"], [myapp, `time ${hits / 50}`], hits / 50).stderr,
      ),
  });
  if (
    !lttng("show-maps")
      .replaceAll(",", "")
      .includes(` ${rounds * hits} `)
  )
    throw new Error("lttng miscounted");
} finally {
  process.kill(Number(readFileSync("/var/run/lttng/lttng-sessiond.pid", "utf8")));
}

console.log(
  JSON.stringify([
    {
      name: "LTTng-UST hit, counter events",
      unit: "ns",
      value: cost.hitctl,
      peer: "lttng-tools map",
      peerValue: cost.lttng,
      atMost: 1.1,
    },
    { name: "LTTng-UST hit, notifiers", unit: "ns", value: cost.notifiers },
    {
      name: "Added by `run` to a program with 100 tracepoints, beyond Node's start",
      unit: "ms",
      value: start.run - start.node - start.alone,
      atMost: 100,
    },
  ]),
);
