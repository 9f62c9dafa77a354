import { closeSync, openSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { cliTest, kernelTest, sandbox, until } from "../support/index.js";
import { hostileNames, prometheus, promtool, puppet, read, samples, serve, write } from "./support.js";

const count = (box, pid, name, ...flags) => box.ok(["counter", "create", name, "--pid", pid, ...flags]);

kernelTest(
  "serve exposes counters, drops, notifier losses and the profile",
  { programs: ["promtool"] },
  async (box) => {
    const { pid, act } = await puppet(box);
    const { child, scrape } = await serve(box);
    await count(box, pid, "fds", "-e", "syscall:close", "--by", "fd", "--max-keys", "4");
    await box.ok(["notifier", "add", "n", "-e", "syscall:getppid", "--pid", pid, "--buffer-size", "4k"]);
    await box.ok(["tprof", "start", "--pid", pid, "-o", "profile"]);
    await act("fds=10", "getppid=5000");

    const text = await scrape();
    promtool(text);
    const seen = samples(text);
    const [fds, n] = ['{counter="fds",backend="bpf"}', '{notifier="n",backend="bpf"}'];
    expect(seen['hitctl_hits_total{counter="fds",backend="bpf",fd="1009"}']).toBe(1);
    expect(["all_hits_total", "dropped_hits_total", "exact"].map((name) => seen[`hitctl_${name}${fds}`])).toEqual([
      4, 6, 0,
    ]);
    expect(seen[`hitctl_notifier_lost_total${n}`]).toBeGreaterThan(0);
    expect(seen[`hitctl_notifier_lost_total${n}`] + seen[`hitctl_notifier_queued${n}`]).toBe(5000);
    expect(seen['hitctl_tprof_running{backend="perf"}']).toBe(1);

    const table = await box.ok(["export", "--format", "csv"]);
    expect(table.stderr).toContain("inexact: fds: 6 hits found no room");

    child.kill("SIGUSR1");
    const { sample } = await box.json(["tprof", "stop"]);
    const descriptors = () => readdirSync(`/proc/${child.pid}/fd`).length;
    expect(samples(await scrape())['hitctl_tprof_sample_total{backend="perf"}']).toBe(sample);
    const before = descriptors();
    for (let i = 0; i < 20; i++) expect(samples(await scrape())[`hitctl_all_hits_total${fds}`]).toBe(4);
    expect(descriptors()).toBeLessThan(before + 10); // The client may have opened more connections.
    child.kill("SIGTERM");
    expect(await child.done).toMatchObject({ status: 0, stderr: expect.not.stringContaining("Debugger") });
  },
);

kernelTest("what cannot be read is down and has no value, and the rest is still served", async (box) => {
  const { pid, act } = await puppet(box);
  for (const name of ["good", "bad"]) await count(box, pid, name, "-e", "syscall:getppid");
  await act("getppid=3");
  writeFileSync(box.path("state/counters/bad.json"), "{");
  const { child, scrape } = await serve(box);
  const text = await scrape();
  expect(text.match(/.*"bad".*/g)).toEqual(['hitctl_up{counter="bad"} 0']);
  expect(text).toContain('hitctl_hits_total{counter="good",backend="bpf",event="syscall:getppid"} 3\n');
  expect(child.output.stderr.match(/cannot read bad/g)).toHaveLength(1);

  await box.sh('umount -l $(grep -o "$HITCTL_STATE_DIR/[^ ]*" /proc/self/mounts)');
  expect((await scrape()).match(/.*"good".*/g)).toEqual(['hitctl_up{counter="good",backend="bpf"} 0']);
});

cliTest("serve is read-only, and says when its port is taken", async (box) => {
  const { url } = await serve(box);
  const status = async (path, method) => (await fetch(new URL(path, url), { method })).status;
  expect(await Promise.all(["POST", "PUT", "DELETE"].map((method) => status("/metrics", method)))).toEqual([
    405, 405, 405,
  ]);
  expect(await Promise.all(["/metrics?a=b", "/metrics", "/state"].map((path) => status(path, "GET")))).toEqual([
    200, 200, 404,
  ]);
  expect((await fetch(url)).headers.get("content-type")).toContain("text/plain; version=0.0.4");
  const second = await box.run(["serve", "--listen", new URL(url).port]);
  expect(second).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/127\.0\.0\.1 port \d+: the port is in use/),
  });
});

kernelTest(
  "export replaces its file in one step; read and aggregate agree",
  { programs: ["promtool"] },
  async (box) => {
    const { pid, act } = await puppet(box);
    await count(box, pid, "c", "-e", "syscall:getppid", "--by", "cpu,comm");
    await act("getppid=7");
    const reader = openSync(box.path(write(box, "hitctl.prom", "old\n")), "r");
    const failed = await box.sh("trap '' XFSZ; ulimit -f 0; hitctl export -o hitctl.prom");
    expect([failed.status, read(box, "hitctl.prom")]).toEqual([1, "old\n"]);
    await box.ok(["export", "--format", "prometheus", "-o", "hitctl.prom"]);
    expect(readFileSync(reader, "utf8")).toBe("old\n");
    closeSync(reader);
    expect(readdirSync(box.dir).sort()).toEqual(["hitctl.prom", "state"]);

    const outputs = await Promise.all(
      ["read", "aggregate"].map((verb) => box.ok(["counter", verb, "c", "--format", "prometheus"])),
    );
    for (const text of [read(box, "hitctl.prom"), ...outputs.map(({ stdout }) => stdout)]) {
      promtool(text);
      const cells = Object.entries(samples(text)).filter(([series]) => series.includes('comm="tally"'));
      expect(cells.reduce((sum, [, value]) => sum + value, 0)).toBe(7);
    }
  },
);

kernelTest("a real Prometheus scrapes two instances, and sums them", { programs: ["prometheus"] }, async (box) => {
  const targets = await Promise.all(
    [3, 40].map(async (calls) => {
      const machine = sandbox();
      const { pid, act } = await puppet(machine);
      await count(machine, pid, "calls", "-e", "syscall:getppid", "--by", "comm");
      await act(
        ...hostileNames.filter((name) => !name.includes("\n")).flatMap((name) => [`comm=${name}`, `getppid=${calls}`]),
      );
      return new URL((await serve(machine)).url).host;
    }),
  );
  const query = await prometheus(box, targets);
  // One query, since a scrape that times out on a busy machine takes its instance's series away again.
  const both = 'sum by (comm) (hitctl_hits_total{counter="calls"}) and on () count(hitctl_up) == 2';
  const sums = await until(
    () => query(both).then((found) => found.length > 0 && found),
    "both instances to be scraped",
  );
  const names = hostileNames.filter((name) => !name.includes("\n")).map((name) => name.replace("\\", "\\\\"));
  expect(sums.map(({ metric, value }) => [metric.comm, value[1]]).sort()).toEqual(
    names.map((name) => [name, "43"]).sort(),
  );
});
