/** The holder of a release runs on after an upgrade, and the present code is its client. */
import { existsSync, statSync } from "node:fs";
import { beforeAll, describe, expect } from "vitest";
import { kernelTest, onDemand, until } from "../support/index.js";
import { ustTest } from "../ust/support.js";
import { builds, capturesOf, cellsOf, expectGridOrRefusal, expectHolderOf, releasePath, releases } from "./releases.js";

/** The cells of a result that must be exact. */
async function exactCells(build, command) {
  const result = await build.json(command);
  expect(result.exact, command).toBe(true);
  return cellsOf(result);
}

describe.each(releases)("the holder of release %s", (commit) => {
  beforeAll(() => void releasePath(commit));

  kernelTest("counts perf events on, and takes new rules and counters", async (box) => {
    const { release, present, expectSameJson, expectSameMetrics } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    const rule = `-e perf:page-faults --pid ${pid}`;
    await release.json(`counter create faults ${rule} --token 1`);
    await release.json(`counter create slots --size 4 --bitness 32 --global-sum-step 10 ${rule} --index 2`);
    await order("faults", 25);
    const [holder] = await expectSameJson("holder status", "counter list", "counter read faults", "counter read slots");
    await expectSameMetrics();

    await present.json(`counter attach faults ${rule} --key-template {event_name}`);
    await present.json(`counter create newer ${rule}`);
    await present.json("counter add slots --index 1 --value -3");
    await order("faults", 10);
    const faults = await exactCells(present, "counter aggregate faults --reset");
    expect(faults).toEqual({ "perf:page-faults": 35, "page-faults": 10 });

    await present.json("counter detach faults --token 1");
    await present.json("counter disable --all");
    await order("faults", 100);
    await present.json("counter enable --all");
    await order("faults", 7);
    expect(await exactCells(present, "counter aggregate faults")).toEqual({ "page-faults": 7 });
    expect(await exactCells(present, "counter aggregate slots")).toEqual({ 1: -3, 2: 42 });
    expect(await present.json("counter watch newer --count 1")).toMatchObject({ backend: "perf", total: 17 });
    await expectGridOrRefusal(present, rule, () => order("faults", 3));

    // It would take these for the whole system.
    for (const command of [
      "counter create tree -e page-faults",
      "counter attach faults -e page-faults",
      "tprof start",
    ]) {
      const refusal = await box.error([...command.split(" "), "--tree", pid]);
      expect(refusal).toMatchObject({ code: "HOLDER_FAILED", message: expect.stringContaining("earlier release") });
    }

    // It would count the hits, and keep no statistics.
    const refusal = await box.error(["counter", "create", "stats", "-e", "page-faults", "--stats", "cpu"]);
    expect(refusal).toMatchObject({ code: "HOLDER_FAILED", message: expect.stringContaining("--stats") });

    await expectHolderOf(release, present, holder.pid);
    await present.json("counter destroy --all");
    await until(() => !existsSync(box.path("state/holder/socket")), "the empty holder to end");
  });

  kernelTest("profiles on, and takes a new profile", async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    // Keeps the holder alive between the profiles.
    await release.json(`counter create faults -e perf:page-faults --pid ${pid}`);
    await release.json(`tprof start -g -e page-faults -e minor-faults --mask 1 --pid ${pid} -o first.out`);
    await order("faults", 25);
    const [holder] = await expectSameJson("holder status", "tprof counts");
    // The number of readings that found a ring empty grows with time.
    const status = { ...(await release.json("tprof stat")), emptybuf: expect.any(Number) };
    expect(await present.json("tprof stat")).toMatchObject({ ...status, running: true, sample: 25 });

    await present.json("tprof start --mask 2");
    await order("faults", 10);
    const stopped = await present.json("tprof stop");
    expect(stopped).toMatchObject({ running: false, exact: true, sample: 45 });
    expect(statSync(box.path("first.out")).size).toBe(45 * stopped.record_size);
    expect((await present.json("tprof counts")).totals).toMatchObject([{ value: 35 }, { value: 10 }]);

    await present.json(`tprof start -e page-faults --pid ${pid} -o second.out`);
    await order("faults", 7);
    await expectHolderOf(release, present, holder.pid);
    await present.json("holder stop");
    expect(await present.json("tprof analyze second.out")).toMatchObject({ exact: true, samples: 7 });
    expect(await present.error("counter read faults")).toMatchObject({ status: 1, code: "OBJECT_LOST" });
  });

  ustTest("counts and notifies on in a program with LTTng-UST, and takes new objects", async (box) => {
    const { release, present, expectSameJson, expectSameMetrics } = builds(box, commit);
    const app = await box.app("2.13");
    const logins = '-e ust:myapp:request_start --filter path=="/admin/*" --capture id,path';
    await release.json("counter create requests -e ust:myapp:request_* --coalesce-hits --token 1");
    await release.json(`counter create slots --size 4 -e ust:myapp:tick --index 3 --pid ${app.pid}`);
    await release.json(`notifier add logins ${logins}`);
    await app.ask("fire 20");
    const [holder] = await expectSameJson(
      "holder status",
      "counter list",
      "notifier list",
      "counter read requests",
      "counter read slots",
    );
    await expectSameMetrics();

    await present.json("counter attach requests -e ust:myapp:request_end --filter id<4");
    await present.json("counter create newer -e ust:myapp:tick --key-template {provider_name}");
    await present.json("notifier add ends -e ust:myapp:request_end --filter id==3 --capture delta,ms");
    await app.ask("fire 10");
    await box.fire("2.13", ["fire 5"]);
    const requests = await exactCells(present, "counter aggregate requests --reset");
    expect(requests).toEqual({ "ust:myapp:request_start": 35, "ust:myapp:request_end": 35 });

    await present.json("counter detach requests --token 1");
    await present.json("counter disable slots");
    await present.json("notifier disable logins");
    await app.ask("fire 10");
    expect(await exactCells(present, "counter aggregate requests")).toEqual({ "ust:myapp:request_end": 4 });
    expect(await exactCells(present, "counter aggregate slots")).toEqual({ 3: 60 });
    expect(await exactCells(present, "counter aggregate newer")).toEqual({ myapp: 50 });

    const stream = await present.stream("notifier watch --drain");
    const capturesBy = (name) => capturesOf(stream.filter(({ notifier }) => notifier === name));
    expect(capturesBy("logins")).toEqual([0, 10, 0, 0].map((id) => ({ id, path: "/admin/login" })));
    expect(capturesBy("ends")).toEqual(Array(3).fill({ delta: 0, ms: 3 }));
    expect(stream.at(-1)).toMatchObject({ exact: true, delivered: 7, queued: 0, lost: 0 });
    await expectGridOrRefusal(present, "-e ust:myapp:tick", () => app.ask("tick 3"));

    await expectHolderOf(release, present, holder.pid);
    await present.json("notifier remove --all");
    await present.json("counter destroy --all");
    await until(() => !existsSync(box.path("state/holder/socket")), "the empty holder to end");
    expect((await app.end()).status).toBe(0);
  });
});
