/** Units and containers, as cgroups with their names. */
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { containerIdIn } from "../../src/targets/containers.ts";
import { isInUnit } from "../../src/targets/units.ts";
import { call, puppet, startPuppet } from "../kernel/puppet.js";
import { kernelTest } from "../support/index.js";
import { aggregate, byArgument, caveatsOf, look, ownSlice, uniqueName, valuesOf } from "./support.js";

async function runIn(box, [shell, ...args], ...orders) {
  expect((await box.spawn(shell, [...args, puppet(), ...orders]).done).status).toBe(0);
}

kernelTest(
  "--unit covers the cgroups below it at each start, and no namesake in another unit",
  async (box, context) => {
    const [slice, unit] = [ownSlice(box, context), `${uniqueName(box)}@a\\x2db.service`];
    await box.ok(["counter", "create", "c", ...byArgument, "--unit", unit, "--coalesce-hits"]);
    await box.ok(["counter", "attach", "c", "-e", "syscall:getppid", "--unit", unit]);
    for (const [i, path] of [unit, `inner.slice/${unit}`].entries()) {
      const inside = slice.enter(`${path}/payload`);
      await runIn(box, slice.enter(`other.scope/system.slice/${unit}`), call(9, "getppid", 9));
      await runIn(box, slice.enter(`${unit}x`), call(9, "getppid", 9));
      await runIn(box, inside, call(i + 1, "getppid", i + 1));
      await slice.remove(path);
    }
    const result = await aggregate(box, "c");
    expect([valuesOf(result), result.exact]).toEqual([{ 1: 1, 2: 2 }, true]);
    const refusal = await box.error(["stat", "--unit", unit]);
    expect(refusal).toMatchObject({
      code: "NO_SUCH_TARGET",
      hint: `give --cgroup ${slice.top}/other.scope/system.slice/${unit}`,
    });
  },
);

kernelTest(
  "--container finds each engine's cgroup, and follows it into its namespaces and a restart",
  async (box, context) => {
    const slice = ownSlice(box, context);
    const prefix = randomBytes(10).toString("hex");
    const ids = [1, 2, 3, 4].map((digit) => prefix + String(digit).repeat(44));
    const paths = [
      `docker-${ids[0]}.scope`,
      `docker/${ids[1]}`,
      `pod.slice/cri-containerd-${ids[2]}.scope`,
      `libpod-${ids[3]}.scope/container`,
    ];
    const unshare = [
      "unshare",
      "--pid",
      "--fork",
      "--kill-child",
      "--mount-proc",
      "--cgroup",
      "--uts",
      "--net",
      "--ipc",
    ];
    const start = (path) => startPuppet(box, [...slice.enter(path), ...unshare]);
    const containers = await Promise.all([...paths, `libpod-conmon-${ids[3]}.scope`].map(start));
    await box.ok(["counter", "create", "c", ...byArgument, "--container", `docker://${ids[0]}`]);
    const stats = await Promise.all(
      ids.map((id) => look(box, ["stat", ...byArgument, "--container", id.slice(0, 21)])),
    );
    for (const [i, { tell }] of containers.entries()) await tell(call(i + 1, "getppid", i + 1));

    const several = await box.error(["stat", "--container", prefix]);
    expect(several).toMatchObject({ status: 1, code: "AMBIGUOUS_TARGET" });
    for (const id of ids) expect(several.hint).toContain(`${id.slice(0, 24)} (unshare)`);
    expect(await box.error(["stat", "--container", `${prefix}f`])).toMatchObject({
      code: "NO_SUCH_TARGET",
      hint: expect.stringContaining("those that run are"),
    });

    for (const path of paths) await slice.remove(path);
    for (const [i, stat] of stats.entries()) {
      const [result] = await stat.ended();
      expect([valuesOf(result), caveatsOf(result)]).toEqual([{ [i + 1]: i + 1 }, ["target_gone"]]);
    }
    await (await start(paths[0])).tell(call(7, "getppid", 7));
    const result = await aggregate(box, "c");
    expect([valuesOf(result), result.caveats]).toEqual([{ 1: 1, 7: 7 }, []]);
  },
);

test("names of cgroups", () => {
  const id = "ab".repeat(32);
  const named = [`crio-${id}.scope`, `nerdctl-${id}.scope`, `libpod-${id}`, `kubepods-pod1.slice:cri-containerd:${id}`];
  expect(named.map(containerIdIn)).toEqual(named.map(() => id));
  expect([`crio-conmon-${id}.scope`, `0${id}`, `${id}.mount`].map(containerIdIn)).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
  const paths = ["/system.slice/_cpu.service/a", "/_cpu.service", "/user.slice/user@0.service/app.slice/_cpu.service"];
  expect(paths.map((path) => isInUnit(path, "cpu.service"))).toEqual([true, true, false]);
});

kernelTest("a namesake of a cgroup that lives does not take its place", async (box, context) => {
  const [slice, id, unit] = [ownSlice(box, context), randomBytes(32).toString("hex"), `${uniqueName(box)}.service`];
  const first = await startPuppet(box, slice.enter(`${unit}/${id}`));
  await box.ok(["counter", "create", "c", ...byArgument, "--unit", unit, "--container", id]);
  slice.enter(`${unit}/${id}/${id}`);
  slice.enter(`other.slice/${unit}`);
  await first.tell(call(1, "getppid", 1));
  await slice.remove(unit);
  const second = await startPuppet(box, slice.enter(`other.slice/${unit}/${id}`));
  slice.enter(`other.slice/${unit}/${id}/payload/${id}`);
  await second.tell(call(2, "getppid", 2));
  const result = await aggregate(box, "c");
  expect([valuesOf(result), result.caveats]).toEqual([{ 1: 1, 2: 2 }, []]);
});

kernelTest("on perf, a count of a unit is inexact once it has stopped", async (box, context) => {
  const [slice, unit] = [ownSlice(box, context), `${uniqueName(box)}.service`];
  slice.enter(unit);
  const stat = await look(box, ["stat", "-e", "page-faults", "--unit", unit]);
  for (let start = 0; start < 2; start++) {
    await runIn(box, slice.enter(unit), call(1, "getppid"));
    await slice.remove(unit);
  }
  const [result] = await stat.end();
  expect([result.exact, caveatsOf(result)]).toEqual([false, ["not_followed", "target_gone"]]);
});

kernelTest("a third cgroup of a name makes the count inexact if the second still exists", async (box, context) => {
  const [slice, unit] = [ownSlice(box, context), `${uniqueName(box)}.service`];
  const first = await startPuppet(box, slice.enter(unit));
  await box.ok(["counter", "create", "c", ...byArgument, "--unit", unit]);
  const second = await startPuppet(box, slice.enter(`b.slice/${unit}`));
  await first.tell(call(1, "getppid", 1));
  await second.tell(call(2, "getppid", 2));
  const ofTwo = await aggregate(box, "c");
  expect([valuesOf(ofTwo), ofTwo.exact]).toEqual([{ 1: 1, 2: 2 }, true]);
  slice.enter(`c.slice/${unit}`);
  const ofThree = await aggregate(box, "c");
  expect([ofThree.exact, caveatsOf(ofThree)]).toEqual([false, ["not_followed"]]);
});
