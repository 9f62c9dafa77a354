import { chmodSync } from "node:fs";
import { USERS } from "./gates/checkout.js";
import { KINDS } from "./gates/regressions.js";
import { trial } from "./gates/trial.js";
import { WORKLOADS } from "./gates/workloads.js";
import { execute, hitctl } from "./support/measure.js";

const growth = ({ value, baseline }) => value - baseline.value;

function regressionCell(result) {
  if (!result) return "";
  const { isCaught, risen, place, isNamed } = result;
  if (!isCaught) return "**missed**";
  const [most] = risen.toSorted((a, b) => growth(b) - growth(a));
  const rise = `\`${most.key.event.replace("syscall:", "")}\` +${growth(most)}`;
  return place ? `${rise}, ${isNamed ? place : "**line missed**"}` : rise;
}

function table(trials) {
  const titles = Object.values(KINDS).map(({ title }) => title);
  const head = ["Workload", "User", "Calls", "False failures", "Retried", ...titles];
  const rows = trials.map(({ workload, user, calls, failed, runs, retried, planted }) => [
    ...[workload, user, calls.toLocaleString("en-US"), `${failed} of ${runs}`, retried],
    ...Object.keys(KINDS).map((kind) => regressionCell(planted.find((one) => one.kind === kind))),
  ]);
  const line = (cells) => `| ${cells.join(" | ")} |`;
  return [line(head), `|${"---|".repeat(head.length)}`, ...rows.map(line)].join("\n");
}

export default async function gates({ quick, scratch }) {
  // Fails at once if the user nobody cannot reach this checkout or Node.
  execute([...USERS.nobody.prefix, hitctl, "version"]);
  chmodSync(scratch, 0o755);
  const size = quick ? { runs: 2, kinds: ["fsync"] } : { runs: 20, kinds: Object.keys(KINDS) };
  const trials = Object.keys(WORKLOADS).flatMap((workload) =>
    Object.keys(USERS).map((user) => trial({ scratch, workload, user, ...size })),
  );
  const sum = (member) => trials.reduce((total, one) => total + one[member], 0);
  const planted = trials.flatMap((one) => one.planted);
  const compiled = planted.filter(({ place }) => place);
  const all = (name, results, member) => {
    const value = results.filter((one) => one[member]).length;
    return { name: `${name}, of ${results.length}`, unit: "regressions", value, atLeast: results.length };
  };
  return [
    {
      name: `False failures of a gate, in ${sum("runs")} unchanged runs`,
      unit: "runs",
      value: sum("failed"),
      atMost: 0,
    },
    { name: "Unchanged runs that were retried", unit: "runs", value: sum("retried") },
    all("Planted regressions that were caught", planted, "isCaught"),
    all("Those in C and Go whose line `--explain` named", compiled, "isNamed"),
    { table: table(trials) },
  ];
}
