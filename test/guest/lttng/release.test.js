import { describe, expect } from "vitest";
import { builds, capturesOf, cellsOf, expectGridOrRefusal, expectHolderOf, releases } from "../../formats/releases.js";
import { isThorough, kernelTest, onDemand } from "../../support/index.js";
import { inGuest, version } from "./support.js";

// Only the release's code meets the tracer, so one version of the tracer is enough.
describe.runIf(isThorough || version === "2.13").each(releases)("the holder of release %s", (commit) => {
  kernelTest("counts and notifies on with lttng, and takes a new rule", inGuest, async (box) => {
    const { release, present, expectSameJson } = builds(box, commit);
    const { pid, order } = await onDemand(box);
    const rule = `-e syscall:lseek --pid ${pid}`;
    await release.json(`counter create seeks --backend lttng ${rule}`);
    await release.json(`notifier add odd --backend lttng ${rule} --filter offset&1 --capture offset`);
    await order("calls", 4);
    const [holder] = await expectSameJson("holder status", "counter read seeks", "notifier list");

    await present.json(`counter attach seeks ${rule} --key-template {event_name}`);
    await order("calls", 2);
    const counted = await present.json("counter aggregate seeks --reset");
    expect([counted.exact, cellsOf(counted)]).toEqual([true, { "syscall:lseek": 6, lseek: 2 }]);
    await order("calls", 1);
    expect(cellsOf(await present.json("counter aggregate seeks"))).toEqual({ "syscall:lseek": 1, lseek: 1 });
    const stream = await present.stream("notifier watch odd --drain");
    expect(capturesOf(stream)).toEqual([{ offset: 1 }, { offset: 3 }, { offset: 5 }]);
    await expectGridOrRefusal(present, `--backend lttng ${rule}`, () => order("calls", 3));

    await expectHolderOf(release, present, holder.pid);
    await present.json("notifier remove odd");
    expect((await present.json("counter destroy --all")).destroyed).toContain("seeks");
  });
});
