import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beyond, callCosts } from "./support/call-cost.js";
import { compile, execute, hitctl, inTurns, paired } from "./support/measure.js";

/** Named counters in a state directory of their own, which begin disabled. */
function counterSet(scratch, name, count, rule) {
  const file = join(scratch, `${name}.json`);
  const counters = Object.fromEntries(Array.from({ length: count }, (_, i) => [`c${i}`, rule]));
  writeFileSync(file, JSON.stringify({ version: 1, counters }));
  const run = (...args) =>
    execute([hitctl, ...args], { env: { ...process.env, HITCTL_STATE_DIR: join(scratch, name) } });
  const destroy = () => run("counter", "destroy", "--all");
  return {
    run,
    destroy,
    timeApply: () => [run("apply", file).ms, destroy()][0],
    create: () => [run("apply", file), run("counter", "disable", "--all")],
    whileEnabled(measure) {
      run("counter", "enable", "--all");
      const result = measure();
      run("counter", "disable", "--all");
      return result;
    },
  };
}

export default async function bystanders({ quick, rounds, scratch }) {
  const { getppid, nsPerCall } = callCosts({ quick, scratch });
  const write = [...getppid, "write"];
  const emptyProbe = compile("bench/support/empty-probe.c", scratch);
  const target = spawn("sleep", ["infinity"]);
  const rule = { probes: ["syscall:fsync", "syscall:write"], pid: target.pid };
  const [one, ten, hundred] = [1, 10, 100].map((count) => counterSet(scratch, `set-${count}`, count, rule));
  const own = counterSet(scratch, "own", 1, { probes: "syscall:getppid", pid: process.pid });
  const unrelated = () => nsPerCall(getppid, false);
  const wanted = () => nsPerCall(write, false);
  try {
    const applying = await inTurns(Math.ceil(rounds / 3), { ten: ten.timeApply, hundred: hundred.timeApply });
    for (const set of [one, hundred]) set.create();
    const costs = await inTurns(2 * rounds, {
      alone: unrelated,
      empty: () => nsPerCall([emptyProbe, ...getppid], false),
      one: () => one.whileEnabled(unrelated),
      both: () => hundred.whileEnabled(() => [wanted(), unrelated()]),
      writeAlone: wanted,
    });
    hundred.destroy();
    const disabled = await inTurns(rounds, {
      none: unrelated,
      disabled: () => [hundred.create(), unrelated(), hundred.destroy()][1],
    });
    own.create();
    const inScope = await inTurns(2 * rounds, {
      alone: unrelated,
      empty: () => nsPerCall([emptyProbe, ...getppid], false),
      counted: () => own.whileEnabled(unrelated),
    });

    const [outsideScope, ofHundred] = [0, 1].map((i) => costs.both.map((both) => both[i]));
    const figure = (name, times, peer, theirs, atMost) => ({
      name,
      unit: "ns",
      peer,
      atMost,
      ...paired(times, theirs),
    });
    const [byOne, byEmpty] = [beyond(costs.one, costs.alone), beyond(costs.empty, costs.alone)];
    return [
      figure("Added to an unrelated call by a named counter", byOne, "an empty probe", byEmpty),
      figure("The same by 100 counters", beyond(ofHundred, costs.alone), "one counter", byOne, 1.2),
      figure(
        "Added by 100 counters to a call that they want, outside their scope",
        beyond(outsideScope, costs.writeAlone),
        "one counter, to an unrelated call",
        byOne,
      ),
      figure("An unrelated call beside 100 disabled counters", disabled.disabled, "no counter", disabled.none, 1.02),
      figure(
        "Added to a call that a named counter counts",
        beyond(inScope.counted, inScope.alone),
        "an empty probe",
        beyond(inScope.empty, inScope.alone),
      ),
      {
        name: "`apply` of 100 counters",
        ...{ unit: "ms", peer: "of 10", atMost: 12, ...paired(applying.hundred, applying.ten) },
      },
    ];
  } finally {
    for (const set of [one, ten, hundred, own]) set.destroy();
    target.kill();
  }
}
