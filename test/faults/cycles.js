import { readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { bundled } from "../support/bundle.js";
import { isThorough, mountsUnder, until } from "../support/index.js";
import { FAULT_TIMEOUT_MS, objectsInBackend, totalOf } from "./subjects.js";

/** A kernel object lives by a descriptor, a mapping or a pin, so these and the pins are all that can leak. */
function footprintOf(box, pids) {
  const counts = { files: readdirSync(box.stateDir, { recursive: true }).length, mounts: mountsUnder(box.dir).length };
  for (const pid of pids) {
    const count = (file, pattern) => readFileSync(`/proc/${pid}/${file}`, "utf8").match(pattern)?.length ?? 0;
    counts[`descriptors of ${pid}`] = readdirSync(`/proc/${pid}/fd`).length;
    counts[`mappings of ${pid}`] = count("maps", /anon_inode|memfd|\/dev\/shm/g);
    counts[`children of ${pid}`] = count(`task/${pid}/children`, /\d+/g);
  }
  return counts;
}

/** One process makes every cycle through the service, as a process for each would hide its own leaks. */
async function startCycler(box, backend, rule) {
  const [, probe, , pid] = rule;
  const child = box.spawn(process.execPath, [await bundled(box, "faults/cycler.js"), backend, probe, pid]);
  const cycle = async (count) => {
    child.output.stdout = "";
    child.stdin.write(`${count}\n`);
    await until(() => child.output.stdout || child.exitCode !== null, "the cycles", FAULT_TIMEOUT_MS);
    expect(child.output.stdout, child.output.stderr).toBe("done\n");
  };
  return { pid: child.pid, cycle, end: () => child.kill() };
}

export function cycleTests(subject, usually = {}) {
  const { cycles = 1000 } = isThorough ? {} : usually;
  const { backend } = subject;
  subject.test(
    `${backend}: ${cycles} cycles of create and destroy leak nothing`,
    { timeout: FAULT_TIMEOUT_MS },
    async (box) => {
      const target = await subject.target(box);
      await box.ok(["counter", "create", "bystander", "--backend", backend, ...target.rule]);
      const holder = (await box.json(["holder", "status"])).pid;
      const cycler = await startCycler(box, backend, target.rule);
      const footprint = () => footprintOf(box, [cycler.pid, holder ?? []].flat());
      await cycler.cycle(2);
      const before = footprint();
      await cycler.cycle(cycles);
      // The holder may take a moment to let go, so `before` may hold more than what is left in the end.
      const grown = () => Object.entries(footprint()).filter(([name, count]) => count > before[name]);
      await until(() => grown().length === 0, "nothing left over").catch(() => {});
      expect(grown(), JSON.stringify(before)).toEqual([]);

      await target.hit(10);
      expect(await totalOf(box, "bystander")).toBe(10);
      await box.ok(["counter", "destroy", "bystander"]);
      cycler.end();
      await until(async () => !(await box.json(["holder", "status"])).running, "the holder to end");
      expect([await objectsInBackend(box, subject), mountsUnder(box.dir)]).toEqual([0, []]);
    },
  );
}
