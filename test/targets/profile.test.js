import { expect } from "vitest";
import { samplesIn } from "../profiler/support.js";
import { cliTest, until, workload } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { caveatsOf, look } from "./support.js";

const unprivileged = { unprivileged: true };

cliTest(
  "tprof monitor samples a running tree until it has gone, and --functions merges its processes",
  unprivileged,
  async (box) => {
    const shell = box.spawn("sh", ["-c", '"$0"; :', workload("profiled")]);
    shell.stdin.write("touch 1\n");
    await until(() => shell.output.stdout);
    const monitor = (flag) =>
      look(box, ["tprof", "monitor", "-e", "page-faults:u", "-o", flag.slice(2), flag, shell.pid]);
    const [tree, pid] = await Promise.all([monitor("--tree"), monitor("--pid")]);
    shell.stdin.end("touch 30 thread 40 child 50\n");
    const [[ofTree], [ofPid]] = [await tree.ended(), await pid.ended()];
    expectValid("tprof-monitor", ofTree);
    expect([caveatsOf(ofTree), caveatsOf(ofPid)]).toEqual([["target_gone"], ["children_left_out", "target_gone"]]);

    const analyze = (file, flag) => box.json(["tprof", "analyze", flag, file]);
    const functions = await analyze("tree", "--functions");
    expect(functions).toEqual(await analyze("tree", "-sCLP"));
    expect(functions.rows.filter((row) => row.function === "touch_pages")).toHaveLength(1);
    expect(samplesIn(functions, "touch_pages")).toBeGreaterThanOrEqual(120);
    expect(samplesIn(await analyze("pid", "--functions"), "touch_pages")).toBe(0);
  },
);

cliTest("-F sets the period of a clock, and --duration ends a profile", unprivileged, async (box) => {
  const { pid } = box.spawn(workload("profiled"));
  const monitor = ["tprof", "monitor", "--pid", pid, "--duration", "50ms"];
  const profile = await box.json([...monitor, "-F", 99, "-e", "cpu-clock:u"]);
  expect(profile).toMatchObject({ running: false, events: [{ period: 10_101_010 }] });
  expect(profile.elapsed_seconds).toBeGreaterThanOrEqual(0.049);
  for (const flags of [
    ["-F", 99, "-e", "page-faults"],
    ["-F", 99, "-e", "cpu-clock,2"],
    ["--", "true"],
  ]) {
    expect(await box.error([...monitor, ...flags]), flags.join(" ")).toMatchObject({ status: 125, code: "USAGE" });
  }
});
