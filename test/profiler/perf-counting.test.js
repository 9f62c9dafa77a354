import { chmodSync, chownSync, copyFileSync } from "node:fs";
import { expect } from "vitest";
import { NOBODY } from "../support/index.js";
import { codesOf, paranoid, perfTest, profiled, startProfiled } from "./support.js";

const FAULTS = ["-e", "perf:page-faults"];

perfTest("run counts the whole tree, as perf stat does", { root: true, programs: ["perf"] }, async (box) => {
  const command = [profiled(), "touch", 1000, "thread", 2000, "child", 4000];
  const result = await box.json(["run", ...FAULTS, "--", ...command]);
  expect(result).toMatchObject({ backend: "perf", exact: true, rows: [{ key: { event: "perf:page-faults" } }] });
  const { stderr } = await box.sh(`unshare -m perf stat -x, -e page-faults ${command.join(" ")}`);
  // Where the libraries land changes the start-up's faults by a few.
  expect(Math.abs(result.total - parseInt(stderr))).toBeLessThan(20);
  expect(result.total).toBeGreaterThan(7000);
});

perfTest("run keys and filters by CPU, and refuses what totals cannot tell", { root: true }, async (box) => {
  const command = ["--", profiled(), "cpu", 0, "touch", 3000, "nap", 50];
  const events = [...FAULTS, "-e", "perf:context-switches"];
  const { rows } = await box.json(["run", ...events, "--by", "event,cpu", "--filter", "cpu == 0", ...command]);
  expect(rows.map(({ key }) => key)).toEqual(
    ["page-faults", "context-switches"].map((e) => ({ event: `perf:${e}`, cpu: 0 })),
  );
  expect([rows[0].value >= 3000, rows[1].value >= 40]).toEqual([true, true]);

  expect(await box.error(["run", ...FAULTS, "--by", "comm", ...command])).toMatchObject({
    status: 125,
    code: "UNSUPPORTED",
  });
  const hint = expect.stringContaining("perf:page-faults");
  expect(await box.error(["run", "-e", "perf:page-fault", ...command])).toMatchObject({ code: "NO_SUCH_PROBE", hint });
});

perfTest(
  "a count that permissions narrowed is inexact, and never a false 0",
  { unprivileged: true },
  async (box, context) => {
    if (paranoid() !== 2) context.skip("needs perf_event_paranoid of 2");
    const result = await box.json(["run", "-e", "perf:*-faults", "-e", "perf:c*s", "--", profiled(), "touch", 500]);
    expect([result.exact, ...new Set(codesOf(result))]).toEqual([false, "user_only"]);
    expect(result.rows[0].value).toBeGreaterThan(500);
    expect(result.caveats.map(({ message }) => message).join()).toContain("perf:context-switches");
    expect(await box.error(["run", "-e", "perf:context-switches", "--", "true"])).toMatchObject({
      code: "PERMISSION_DENIED",
    });
  },
);

perfTest("--pid covers a thread that was there before the counter", { root: true }, async (box) => {
  const { pid, ask } = await startProfiled(box);
  await box.ok(["counter", "create", "f", ...FAULTS, "--pid", pid]);
  await ask("touch 100", "old-thread 20");
  expect(await box.json(["counter", "aggregate", "f"])).toMatchObject({ exact: true, total: 120 });
});

perfTest(
  "counts and profiles name a setuid program, at which the kernel stops measuring",
  { root: true },
  async (box, context) => {
    copyFileSync("/usr/bin/id", box.path("raised"));
    chownSync(box.path("raised"), NOBODY, NOBODY);
    chmodSync(box.path("raised"), 0o4755);
    if ((await box.sh("./raised -u")).stdout !== `${NOBODY}\n`)
      context.skip("needs a temporary directory without nosuid");
    const script = "/bin/true; ./raised; /bin/true";
    const shell = box.spawn("sh", ["-c", `read go; ${script}`]);
    await box.ok(["counter", "create", "f", ...FAULTS, "--pid", shell.pid]);
    shell.stdin.end("\n");
    await shell.done;
    const commands = [
      ["counter", "aggregate", "f"],
      ["run", ...FAULTS, "--", "sh", "-c", script],
      ["tprof", "count", "-e", "page-faults", "--", "./raised"],
      ["tprof", "monitor", "-e", "page-faults", "--", "sh", "-c", script],
      ["tprof", "analyze", "tprof.out"],
    ];
    for (const command of commands) {
      const { exact, caveats } = await box.json(command);
      expect([command, exact]).toEqual([command, false]);
      expect(caveats).toContainEqual({ code: "not_followed", message: expect.stringMatching(/: raised \(pid \d+\)$/) });
    }
  },
);
