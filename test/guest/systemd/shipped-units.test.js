/** The units in systemd/, installed as the manual says, under a real systemd. The tests share them, and go in order. */
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect } from "vitest";
import { checkout, hitctlPath, isGuest, kernelTest, until, workload } from "../../support/index.js";

const UNITS = "/etc/systemd/system";
const DROP_IN = `${UNITS}/hitctl-apply.service.d`;
const unitTest = (name, body) => kernelTest(name, { guest: true, programs: ["bpftool"] }, body);

const output = (program, ...args) => execFileSync(program, args, { encoding: "utf8", stdio: "pipe" }).trim();
const systemctl = (...args) => output("systemctl", ...args);
const links = () => JSON.parse(output("bpftool", "-j", "link")).map(({ id }) => id);
const processesOfUnit = () => {
  const file = "/sys/fs/cgroup/system.slice/hitctl-apply.service/cgroup.procs";
  return existsSync(file) ? (readFileSync(file, "utf8").match(/\d+/g) ?? []) : [];
};

/** What the apply unit prints while `verb` fails. */
function failureOf(verb) {
  writeFileSync("/run/apply.log", "");
  expect(spawnSync("systemctl", [verb, "hitctl-apply"]).status).not.toBe(0);
  return readFileSync("/run/apply.log", "utf8");
}

function writeCounters(counters) {
  const lines = Object.entries(counters).map(([name, fields]) => `  ${name}: {${fields}}\n`);
  writeFileSync("/etc/hitctl/apply.yaml", `counters:\n${lines.join("")}`);
}

/** Runs job.service in the slice, which starts that too, until it has made the calls. */
function call(slice, times) {
  const flags = ["-q", "--service-type=oneshot", "--unit=job", `--slice=${slice}`];
  output("systemd-run", ...flags, workload("tally"), `getppid=${times}`);
}

/** The totals by counter. Each counter must be up and exact. */
async function scrape() {
  const response = await until(() => fetch("http://127.0.0.1:9464/metrics").catch(() => {}), "hitctl serve");
  const text = await response.text();
  expect(text).not.toMatch(/^hitctl_(up|exact)\{.* 0$/m);
  const totals = text.matchAll(/^hitctl_all_hits_total\{counter="(\w+)".* (\d+)$/gm);
  return Object.fromEntries([...totals].map(([, name, total]) => [name, Number(total)]));
}

const calls = "probes: syscall:getppid";
const first = { service: `${calls}, unit: job.service`, slice: `${calls}, unit: web.slice` };
const second = { ...first, cgroup: `${calls}, cgroup: /web.slice` };
let linksBefore;

beforeAll(() => {
  if (!isGuest) return;
  for (const directory of ["/etc/hitctl", DROP_IN]) mkdirSync(directory);
  cpSync(join(checkout, "systemd"), UNITS, { recursive: true });
  for (const [name, path] of Object.entries({ hitctl: hitctlPath, node: process.execPath })) {
    if (!existsSync(`/usr/local/sbin/${name}`)) symlinkSync(path, `/usr/local/sbin/${name}`);
  }
  // The guest has no journal.
  writeFileSync(`${DROP_IN}/log.conf`, "[Service]\nStandardError=append:/run/apply.log\n");
  linksBefore = links();
});

afterAll(() => {
  if (!isGuest) return;
  systemctl("disable", "--now", "hitctl-serve", "hitctl-apply");
  rmSync(DROP_IN, { recursive: true });
});

unitTest("once enabled, they count a service and a slice that start later", async () => {
  writeCounters(first);
  systemctl("enable", "--now", "hitctl-apply", "hitctl-serve");
  const atBoot = systemctl("show", "--value", "-p", "Wants", "multi-user.target").split(" ");
  expect(atBoot).toEqual(expect.arrayContaining(["hitctl-apply.service", "hitctl-serve.service"]));
  expect(await scrape()).toEqual({ service: 0, slice: 0 });
  call("web.slice", 100);
  call("other.slice", 20);
  expect(await scrape()).toEqual({ service: 120, slice: 100 });
});

unitTest("a reload keeps the counts and adds what is new, and a bad file changes nothing", async () => {
  writeCounters(second);
  systemctl("reload", "hitctl-apply");
  call("web.slice", 3);
  writeCounters({ ...second, good: calls, bad: "probes: syscall:getpipd" });
  expect(failureOf("reload")).toContain("apply.yaml:6: nothing matches syscall:getpipd");
  expect(systemctl("is-active", "hitctl-apply")).toBe("active");
  expect(await scrape()).toEqual({ service: 123, slice: 103, cgroup: 3 });
});

unitTest("a restart leaves bpf counting, even when a cgroup of the file has gone", async () => {
  writeCounters(second);
  systemctl("stop", "web.slice");
  const attached = links();
  systemctl("restart", "hitctl-apply");
  expect(links()).toEqual(attached);
  call("other.slice", 1000);
  expect(await scrape()).toEqual({ service: 1123, slice: 103, cgroup: 3 });
});

unitTest("a stop loses none of bpf's counts, and destroying them leaves nothing attached", async () => {
  systemctl("stop", "hitctl-apply");
  expect(systemctl("show", "--value", "-p", "Result", "hitctl-apply")).toBe("success");
  call("other.slice", 1);
  expect(await scrape()).toEqual({ service: 1124, slice: 103, cgroup: 3 });
  output(hitctlPath, "counter", "destroy", "--all");
  await until(() => links().length === linksBefore.length, "the kernel to free the links");
});

unitTest("a target that must be active names the drop-in, which cures it; the holder ends with the unit", async () => {
  const cure = "Wants=late.slice and After=late.slice";
  const counters = { cgroup: `${calls}, cgroup: /late.slice`, faults: "probes: perf:page-faults, unit: late.slice" };
  for (const [name, fields] of Object.entries(counters)) {
    writeCounters({ [name]: fields });
    expect(failureOf("start")).toContain(cure);
  }
  writeCounters(counters);
  writeFileSync(`${DROP_IN}/override.conf`, `[Unit]\n${cure.replace(" and ", "\n")}\n`);
  systemctl("daemon-reload");
  systemctl("start", "hitctl-apply");
  call("late.slice", 7);
  const { cgroup, faults } = await scrape();
  expect([cgroup, faults > 0, processesOfUnit().length > 0]).toEqual([7, true, true]);
  systemctl("stop", "hitctl-apply");
  expect(processesOfUnit()).toEqual([]);
  output(hitctlPath, "counter", "destroy", "--all");
});
