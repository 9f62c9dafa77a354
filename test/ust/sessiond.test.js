/** Beside a real lttng-sessiond. */
import { expect } from "vitest";
import { caveatCodes, counts, fired, plugin, program, ustTest } from "./support.js";

const everything = ["-e", "ust:myapp:*"];

ustTest("a recording of the same run, counted by babeltrace2, agrees", { system: true }, async (box) => {
  const daemon = await box.sessionDaemon();
  try {
    await daemon.lttng("create", "check", `--output=${box.path("trace")}`);
    await daemon.lttng("enable-event", "--userspace", "myapp:*,plugin:*");
    await daemon.lttng("start");
    // Nothing but the recording knows how often the flood ticks.
    const commands = ["flood", "threads 2 300", `load ${plugin("2.16")} 20`, "calm"];
    const script = `old=$1; shift; "$0" "$@"; "$old" "fire 50"`;
    const command = [
      "sh",
      "-c",
      script,
      program("myapp", "2.16"),
      program("myapp", "2.13 headers on 2.16"),
      ...commands,
    ];
    const result = await box.json(["run", ...everything, "-e", "ust:plugin:*", "--", ...command]);

    const refusal = await box.error(["counter", "create", "all", ...everything]);
    expect(refusal).toMatchObject({
      code: "IN_USE",
      message: expect.stringContaining(`lttng-sessiond (pid ${daemon.pid})`),
    });

    await daemon.lttng("destroy");
    const recorded = {};
    for (const [, name] of (await daemon.inTree("babeltrace2", box.path("trace"))).stdout.matchAll(/ (\w+:\w+): \{/g)) {
      recorded[`ust:${name}`] = (recorded[`ust:${name}`] ?? 0) + 1;
    }
    expect(recorded).toMatchObject({ "ust:myapp:request_end": 650, "ust:plugin:open": 20 });
    expect([result.exact, counts(result)]).toEqual([true, recorded]);
  } finally {
    await daemon.stop();
  }
});

ustTest("a socket that lttng-sessiond takes over is reported, and left to it", { system: true }, async (box) => {
  await box.ok(["counter", "create", "all", ...everything]);
  await box.fire("2.16", ["fire 3"]);
  const daemon = await box.sessionDaemon();
  try {
    const result = await box.aggregate("all");
    expect([result.exact, caveatCodes(result), counts(result)]).toEqual([false, ["socket_replaced"], fired(3)]);
    expect((await box.error(["counter", "create", "more", ...everything])).code).toBe("IN_USE");

    await box.ok(["counter", "destroy", "all"]);
    const app = await box.app("2.16");
    expect((await daemon.lttng("list", "--userspace")).stdout).toContain(String(app.pid));
  } finally {
    await daemon.stop();
  }
});
