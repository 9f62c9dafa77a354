import { spawn } from "node:child_process";
import { Checkout, GATE_FAILED } from "./checkout.js";
import { KINDS, plant, REGRESSIONS } from "./regressions.js";

/** The recipe of docs/guides/gates.md. */
const SAVE = ["--repeat", "5", "--ignore", "@noisy,@signal", "--tolerance", "5%+20", "--explain", "--save-baseline"];
const CHECK = ["--retry", "2", "--explain", "--baseline"];

/** As many as the report's table shows for a key. */
const CALLERS_SHOWN = 3;

const callOf = ({ key }) => key.event.replace("syscall:", "");
const failures = (gate) => gate.baseline.changes.filter(({ result }) => result === "fail");
const riseText = (change) => `${callOf(change)} ${change.baseline.value} to ${change.value}`;

function besideBusyCpu(measure) {
  // The loop also ends by itself if this process is killed.
  const loop = spawn("sh", ["-c", "while kill -0 $PPID; do :; done"], { stdio: "ignore" });
  try {
    return measure();
  } finally {
    loop.kill();
  }
}

function tryRegression(checkout, kind, edit) {
  const { place, undo } = plant(checkout.directory, edit);
  try {
    checkout.warmUp();
    const { status, report, stderr } = checkout.count([...CHECK, checkout.baseline]);
    const risen = failures(report.gate).filter((change) => KINDS[kind].calls.includes(callOf(change)));
    const callers = (report.explanation?.keys ?? []).flatMap((key) => key.callers.slice(0, CALLERS_SHOWN));
    const isNamed = callers.some(({ source }) => source.includes(`(${place})`));
    return { kind, place, isCaught: status === GATE_FAILED && risen.length > 0, isNamed, risen, report, stderr };
  } finally {
    undo();
  }
}

/** Saves one workload's baseline as one user, and checks against it `runs` unchanged runs and a regression of each of `kinds`. */
export function trial({ scratch, workload, user, runs, kinds }) {
  const note = (text) => console.error(`gates: ${workload} as ${user}: ${text}`);
  const checkout = new Checkout(scratch, workload, user);
  checkout.warmUp();
  const saved = checkout.count([...SAVE, checkout.baseline]);
  if (saved.status !== 0) throw new Error(`${workload} as ${user} got no baseline: ${saved.stderr}`);

  const half = () => Array.from({ length: runs / 2 }, () => checkout.count([...CHECK, checkout.baseline]));
  const unchanged = [...half(), ...besideBusyCpu(half)];
  for (const { gate, exact } of unchanged.flatMap(({ report }) => report.attempts).filter(({ passed }) => !passed)) {
    note(`an unchanged attempt failed: ${exact ? failures(gate).map(riseText).join(", ") : gate.exactness.caveats}`);
  }

  const planted = Object.entries(REGRESSIONS[workload])
    .filter(([kind]) => kinds.includes(kind))
    .map(([kind, edit]) => tryRegression(checkout, kind, edit));
  for (const { kind, place, isCaught, isNamed, stderr } of planted) {
    if (!isCaught || (place && !isNamed))
      note(`'${kind}' was not ${isCaught ? `traced to ${place}` : "caught"}:\n${stderr}`);
  }
  return {
    workload,
    user,
    runs,
    calls: saved.report.total,
    failed: unchanged.filter(({ status }) => status !== 0).length,
    retried: unchanged.filter(({ report }) => report.attempts.length > 1).length,
    planted,
  };
}
