/** Returns that are hard to find, and the kernel's return probe where none can be found. */
import { copyFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, until, workload } from "../support/index.js";
import { count, shell, source, summary } from "./support.js";

const PROBE = "uretprobe:./exits:hop";
const install = (box) => copyFileSync(workload(source("exits.cpp"), { flags: ["-O2", "-g0"] }), box.path("exits"));

for (const [how, env] of Object.entries({
  "as the kernel allows": {},
  "process by process": { HITCTL_BPF_DISABLE: "uprobe-session" },
})) {
  kernelTest(`returns count in every process of the command, after a notice (${how})`, { env }, async (box) => {
    install(box);
    const { stdout, stderr } = await box.ok([
      "run",
      "--json",
      "-e",
      PROBE,
      "--",
      "sh",
      "-c",
      "./exits plain; ./exits fork",
    ]);
    expect(summary(JSON.parse(stdout))).toEqual([300]);
    expect(stderr).toContain("can end a process in the scope");
  });

  kernelTest(`returns from beyond 64 nested calls are counted as skipped (${how})`, { env }, async (box) => {
    install(box);
    const result = await count(box, PROBE, "./exits deep");
    expect([result.exact, ...summary(result)]).toEqual([false, 64, "skipped"]);
    expect(result.caveats[0].message).toContain("136 times");
  });

  kernelTest(`an exception outside the scope does no harm (${how})`, { env }, async (box) => {
    install(box);
    const target = box.spawn("./exits", ["plain"], { env: { WAIT: "1" } });
    await until(() => target.output.stdout.includes("ready"));
    await box.ok(["counter", "create", "c", "--pid", target.pid, "-e", PROBE]);
    expect((await box.sh("./exits throw")).status).toBe(0);
    target.stdin.end("\n");
    await target.done;
    expect(summary(await box.json(["counter", "aggregate", "c"]))).toEqual([100, "target_gone"]);
  });
}

kernelTest(
  "a counter that goes process by process says when it missed a new one",
  { env: { HITCTL_BPF_DISABLE: "uprobe-session" } },
  async (box) => {
    install(box);
    const target = box.spawn("./exits", ["fork"], { env: { WAIT: "1" } });
    await until(() => target.output.stdout.includes("ready"));
    await box.ok(["counter", "create", "c", "--pid", target.pid, "-e", PROBE]);
    target.stdin.end("\n");
    await target.done;
    expect(summary(await box.json(["counter", "aggregate", "c"]))).toEqual([100, "not_followed", "target_gone"]);
  },
);

for (const flags of ["", "-fno-pie -no-pie", "-fcf-protection"]) {
  kernelTest(
    `tail calls, switches, exceptions and forks do not mislead in a stripped program ${flags}`,
    async (box) => {
      await shell(box, `c++ -O2 -s -rdynamic ${flags} ${source("tails.cpp")} -o app`);
      const { rows, caveats } = await box.json(["run", "--zeros", "-e", "uretprobe:./app:t_*", "--", "./app"]);
      const counts = Object.fromEntries(rows.map(({ key, value }) => [key.event.split(":t_")[1], value]));
      expect([counts, caveats]).toEqual([{ plt: 60, indexed: 60, cold: 60, throws: 0, forks: 60 }, []]);
      expect(summary(await count(box, "uretprobe:./app:forks_later", "./app"))).toEqual([1, "skipped"]);
    },
  );
}

kernelTest("every function of bash that only tidies up returns as often as it is called", async (box) => {
  copyFileSync("/bin/bash", box.path("shell"));
  const script = "f() { local a=(1 2 3); echo ${a[@]} >/dev/null; }; for i in {1..20}; do f; done";
  const probes = ["uprobe", "uretprobe"].flatMap((kind) => ["-e", `${kind}:./shell:dispose_*`]);
  const { rows } = await box.json(["run", ...probes, "--", "./shell", "-c", script]);
  const of = (kind) =>
    Object.fromEntries(
      rows.filter(({ key }) => key.event.startsWith(kind)).map(({ key, value }) => [key.event.split(":")[2], value]),
    );
  expect(of("uprobe").dispose_command).toBeGreaterThan(20);
  expect(of("uretprobe")).toEqual(of("uprobe"));
});
