/** Kills a command at each system call by which it changes something, through strace's signal injection. */
import { readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { isThorough, mountsUnder } from "../support/index.js";
import { underStrace } from "./killed-at.js";
import { FAULT_TIMEOUT_MS, entriesOf, objectsInBackend, totalOf } from "./subjects.js";

const TRACED =
  "bpf,openat,writev,epoll_pwait,mount,umount2,?rename,?renameat,?mkdir,?mkdirat,?unlink,?unlinkat,?rmdir,?symlink,?symlinkat";

function isChange(line, previous) {
  if (line.startsWith("bpf")) return /OBJ_PIN|LINK_CREATE|RAW_TRACEPOINT_OPEN|MAP_(UPDATE|DELETE)/.test(line);
  // The holder is then at work on the request.
  if (line.startsWith("epoll")) return previous.startsWith("writev");
  if (line.includes(".cache") || / = -1 /.test(line)) return false;
  return !line.startsWith("openat") || line.includes("O_CREAT");
}

/**
 * Runs the command, and returns its steps as strace's `NAME:when=N`. Of a run of like steps, such as the pins of one
 * rule, only the last is kept unless the run is thorough.
 */
async function stepsOf(box, args) {
  expect(await underStrace(box, ["-e", `trace=${TRACED}`], args)).toMatchObject({ status: 0 });
  const lines = readFileSync(box.path("trace"), "utf8").match(/^\w+\(.*/gm);
  const calls = {};
  const steps = lines.flatMap((line, i) => {
    const [kind, name] = /^(\w+)\((BPF_\w+)?/.exec(line);
    calls[name] = (calls[name] ?? 0) + 1;
    return isChange(line, lines[i - 1] ?? "") ? [{ kind, name, when: calls[name] }] : [];
  });
  return steps.filter(({ kind }, i) => isThorough || kind !== steps[i + 1]?.kind);
}

/** Each change, its opposite, and how many rules the victim has before it; 0 is no victim. */
function changesOf({ backend, hasNotifiers, detachesDisabled }, rule) {
  const create = ["counter", "create", "victim", "--backend", backend, ...rule];
  const destroy = ["counter", "destroy", "victim"];
  const attach = ["counter", "attach", "victim", ...rule, "--token", "2"];
  const detach = ["counter", "detach", "victim", "--token", "2"];
  const add = ["notifier", "add", "victim", "--backend", backend, ...rule, "--error-counter", "spill"];
  const remove = ["notifier", "remove", "victim"];
  return {
    "create and destroy": { noun: "counter", forth: create, back: destroy, rules: 0 },
    "attach and detach": { noun: "counter", setUp: create, forth: attach, back: detach, rules: 1 },
    ...(detachesDisabled && {
      "disable and enable": {
        noun: "counter",
        setUp: create,
        forth: ["counter", "disable", "victim"],
        back: ["counter", "enable", "victim"],
        switches: true,
      },
    }),
    ...(hasNotifiers && {
      "add and remove": {
        noun: "notifier",
        setUp: ["counter", "create", "spill", "--backend", backend, "--size", "8"],
        forth: add,
        back: remove,
        rules: 0,
      },
    }),
  };
}

/** 1 if the next command sees the change as made and 0 if not, after checking that the back end agrees. */
async function consistentState(box, subject, { noun, rules, switches }, hit) {
  const listed = (await box.json([noun, "list"]))[`${noun}s`];
  const isOff = switches && listed.some(({ name, state }) => name === "victim" && state === "disabled");
  expect(listed.filter(({ state }) => state !== "enabled")).toHaveLength(isOff ? 1 : 0);
  const records = ["counters", "notifiers"].flatMap((directory) => entriesOf(box.path("state", directory)));
  expect(await objectsInBackend(box, subject)).toBe(records.length);
  expect(readdirSync(box.path("state/changing"))).toEqual([]);
  const victim = listed.find(({ name }) => name === "victim");
  await hit();
  if (!victim || noun === "notifier") return victim ? 1 : 0;
  expect(await totalOf(box, "victim", "--reset")).toBe(isOff ? 0 : victim.rules.length * 10);
  return switches ? Number(isOff) : victim.rules.length - rules;
}

/** With `stride` N, only each Nth step is tried. */
export function killSweepTests(subject, usually = {}) {
  const { stride = 1, changes = Object.keys(changesOf(subject, [])) } = isThorough ? {} : usually;
  for (const title of changes) {
    const options = { programs: ["strace"], timeout: FAULT_TIMEOUT_MS };
    subject.test(`${subject.backend}: kill -9 at each step of ${title} leaves all or nothing`, options, async (box) => {
      const target = await subject.target(box);
      const change = changesOf(subject, target.rule)[title];
      await box.ok(["counter", "create", "bystander", "--backend", subject.backend, ...target.rule]);
      const endFlood = await subject.flood?.(box);
      if (change.setUp) await box.ok(change.setUp);
      let hits = 0;
      const hit = () => ((hits += 10), target.hit(10));
      // The first use of a back end may do more than later ones.
      for (const args of [change.forth, change.back]) await box.ok(args);
      const pending = [await stepsOf(box, change.forth), await stepsOf(box, change.back)].map((steps) =>
        steps.filter((_, i) => i % stride === 0),
      );

      let kills = 0;
      // 0 before the change and 1 after it; each state has its own command, which leads to the other.
      for (let state = 0; pending.flat().length > 0;) {
        const args = [change.forth, change.back][state];
        const step = pending[state].shift();
        if (!step) {
          await box.ok(args);
          state = 1 - state;
          continue;
        }
        const injection = `inject=${step.name}:signal=KILL:when=${step.when}`;
        if ((await underStrace(box, ["-e", `trace=${step.name}`, "-e", injection], args)).status !== 0) kills++;
        state = await consistentState(box, subject, change, hit);
        expect([0, 1], injection).toContain(state);
      }
      expect(kills).toBeGreaterThanOrEqual(6 / stride);
      expect(await totalOf(box, "bystander")).toBe(hits);
      await endFlood?.();
      for (const args of [
        ["notifier", "remove"],
        ["counter", "destroy"],
      ])
        await box.ok([...args, "--all"]);
      expect([await objectsInBackend(box, subject), mountsUnder(box.dir)]).toEqual([0, []]);
    });
  }
}
