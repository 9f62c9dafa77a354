/** Debian's nginx and PostgreSQL, under a real systemd. */
import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { expect } from "vitest";
import { profiled, samplesIn } from "../../profiler/support.js";
import { kernelTest, NOBODY } from "../../support/index.js";
import { accepted, caveatsOf, look, renewWorkers, sendRequests } from "../../targets/support.js";

const systemctl = (...args) => execFileSync("systemctl", args, { encoding: "utf8" }).trim();

kernelTest("1,000 requests are 1,000 connections by unit, name and tree", { guest: true }, async (box) => {
  symlinkSync("/lib/systemd/system/nginx.service", "/etc/systemd/system/www.service");
  const { stderr } = await box.ok(["counter", "create", "c", ...accepted, "--unit", "www"]);
  expect(stderr).toContain("nginx.service has no process now");
  systemctl("start", "nginx");
  const master = systemctl("show", "--value", "-p", "MainPID", "nginx");
  const stats = [];
  for (const target of [
    ["--tree", master],
    ["--comm", "nginx"],
    ["--unit", "nginx"],
  ]) {
    stats.push(await look(box, ["stat", ...accepted, ...target]));
  }
  await sendRequests(box, 80, 400);
  await renewWorkers(master, () => systemctl("reload", "nginx"));
  await sendRequests(box, 80, 300);
  systemctl("restart", "nginx");
  await sendRequests(box, 80, 300);

  const [tree, ...lasting] = stats;
  const [ofTree] = await tree.ended();
  expect([ofTree.total, caveatsOf(ofTree)]).toEqual([700, ["target_gone"]]);
  const whole = { total: 1000, exact: true, caveats: [] };
  for (const stat of lasting) expect(await stat.end()).toMatchObject([whole]);
  expect(await box.json(["counter", "aggregate", "c"])).toMatchObject(whole);
  expect((await box.error(["stat", "--unit", "ngnix.service"])).hint).toContain("did you mean nginx.service?");
  systemctl("stop", "nginx");
});

kernelTest("postgresql stands for its clusters", { guest: true, programs: ["pg_ctlcluster"] }, async (box) => {
  const rule = ["-e", "syscall-exit:fsync", "--by", "path(fd)", "--stats", "duration"];
  const stat = await look(box, ["stat", ...rule, "--unit", "postgresql"]);
  systemctl("start", "postgresql@15-main");
  const [{ rows, exact }] = await stat.end();
  systemctl("stop", "postgresql@15-main");
  const control = rows.find(({ key }) => key["path(fd)"] === "/var/lib/postgresql/15/main/global/pg_control");
  expect([control.stats.min > 0, exact]).toEqual([true, true]);
});

kernelTest(
  "a profile picks the samples of a unit at each start, of a name and of a user",
  { guest: true },
  async (box) => {
    const monitor = (file, ...target) =>
      look(box, ["tprof", "monitor", "-e", "page-faults:u,=10", "-o", file, ...target]);
    const profile = await monitor("job", "--unit", "job.service", "--comm", "prof*", "--uid", "nobody");
    // The start of a oneshot unit lasts until it ends. --wait would need D-Bus, which the guest lacks.
    const run = (unit, uid, program, pages) => {
      const flags = ["-q", "--service-type=oneshot", `--unit=${unit}`, `--uid=${uid}`];
      execFileSync("systemd-run", [...flags, program, "cpu", "0", "touch", pages, "nap", "2000"]);
    };
    symlinkSync(profiled(), box.path("other"));
    run("job", NOBODY, profiled(), "1000");
    run("job", 0, profiled(), "4000");
    run("next", NOBODY, profiled(), "4000");
    run("job", NOBODY, box.path("other"), "4000");
    run("job", NOBODY, profiled(), "2000");
    const [result] = await profile.end();
    expect(result).toMatchObject({ exact: true, totals: [] });
    expect(result.filtered).toBeGreaterThan(1200);
    const samples = samplesIn(await box.json(["tprof", "analyze", "--functions", "job"]), "touch_pages");
    expect(Math.abs(samples - 300)).toBeLessThanOrEqual(2);
  },
);
