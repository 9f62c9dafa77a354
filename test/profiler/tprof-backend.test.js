/** The NetBSD path, against the STAND-IN device of tprof-stand-in.c. Nothing here runs on NetBSD. */
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect } from "vitest";
import { checkout, until, workload } from "../support/index.js";
import { codesOf, profilerTest, readSamples, samplesIn } from "./support.js";

/** The functions at the stand-in's two kernel addresses. */
const KERNEL = `.text
.type hot_function, %function
hot_function: .skip 0x1000
.size hot_function, 0x1000
.type cold_function, %function
cold_function: .skip 0x100
.size cold_function, 0x100
`;

let built;
beforeAll(() => {
  built = mkdtempSync(join(tmpdir(), "hitctl-stand-in-"));
  execFileSync(process.execPath, [join(checkout, "native/build.mjs"), join(built, "portable.node")]);
  const link = ["-nostdlib", "-static", "-Wl,-Ttext=0xffffffff80201000,-e,0,--build-id=none"];
  execFileSync("cc", ["-x", "assembler", "-", ...link, "-o", join(built, "ksyms")], { input: KERNEL });
  writeFileSync(
    join(built, "no-koffi.cjs"),
    `const Module = require("node:module"), load = Module._load;
     Module._load = (name, ...rest) => { if (name === "koffi") throw new Error("no koffi"); return load(name, ...rest); };`,
  );
});
afterAll(() => rmSync(built, { recursive: true }));

/** With the addon, koffi is made to fail as it does on NetBSD. That takes `node`, as the launcher drops NODE_OPTIONS. */
function useStandIn(box, { addon = false, ...settings } = {}) {
  const LD_PRELOAD = workload(join(checkout, "test/profiler/tprof-stand-in.c"));
  Object.assign(box.env, { LD_PRELOAD, STANDIN_DIR: box.dir, HITCTL_BACKEND: "tprof" }, settings);
  if (addon) {
    box.env.HITCTL_ADDON = join(built, "portable.node");
    box.env.NODE_OPTIONS = `--require ${join(built, "no-koffi.cjs")}`;
    box.start = (args, options) => box.spawn(process.execPath, [join(checkout, "bin/hitctl.cjs"), ...args], options);
  }
  writeFileSync(box.path("ksyms"), readFileSync(join(built, "ksyms")));
  box.requests = () => readFileSync(box.path("log"), "utf8").trimEnd().split("\n");
}

describe.concurrent.each(["koffi", "the addon"])("the stand-in device, through %s", (implementation) => {
  const addon = implementation !== "koffi";

  profilerTest("a profile is configured, drained to its end and released", async (box) => {
    useStandIn(box, { addon, STANDIN_READ_MAX: "1000" });
    const events = ["-e", "llc-misses:k,1000", "-e", "instruction-retired,=0x100", "-e", "0xc4/0x20:u"];
    await box.ok(["tprof", "start", ...events, "--mask", 3]);
    const info = { backend: "tprof", version: 5, ident: "Intel", counters: 4, cpus: 2 };
    expect(await box.json(["tprof", "info"])).toMatchObject(info);
    const elsewhere = { env: { HITCTL_STATE_DIR: box.path("other") } };
    expect(await box.error(["tprof", "start", "-o", "b"], elsewhere)).toMatchObject({ status: 1, code: "IN_USE" });
    await box.ok(["tprof", "start", "--mask", 4]);
    expect(await box.json(["tprof", "stop", "--mask", 5])).toMatchObject({ running: true });
    const final = await box.json(["tprof", "stop"]);
    expect(box.requests()).toEqual([
      "GETINFO",
      "GETNCOUNTERS",
      "CONFIGURE_EVENT counter=0 event=0x2e unit=0x41 flags=0x1000000000000005 value=0 value2=4294967",
      "CONFIGURE_EVENT counter=1 event=0xc0 unit=0 flags=0x2000000000000007 value=0 value2=256",
      "CONFIGURE_EVENT counter=2 event=0xc4 unit=0x20 flags=0x6 value=0 value2=0",
      "START 0x3",
      "START 0x4",
      "STOP 0x5",
      "STOP 0x2",
    ]);

    const samples = readSamples(box.path("tprof.out"));
    expect(final).toMatchObject({ running: false, exact: true, sample: samples.length, emptybuf: 2, dropbuf: 0 });
    expect(new Set(samples.map(({ pc }) => pc))).toEqual(
      new Set([0xffffffff80201004n, 0xffffffff80202008n, 0x401000n]),
    );
    expect(await box.json(["tprof", "stat"])).toEqual(final);
    const { totals } = await box.json(["tprof", "counts"]);
    const taken = (counter) => samples.filter((sample) => sample.counter === counter).length;
    expect(totals.map(({ value }) => value)).toEqual([0, 1, 2].map((counter) => 1000 * taken(counter)));
    expect(await box.json(["tprof", "info"], elsewhere)).toMatchObject(info);
  });

  profilerTest("monitor samples the kernel alone by default, and names come from /dev/ksyms", async (box) => {
    useStandIn(box, { addon });
    const { status, stdout } = await box.run(["tprof", "monitor", "--json", "--", "sh", "-c", "exit 3"]);
    const { sample } = JSON.parse(stdout);
    expect([status, sample > 0]).toEqual([3, true]);
    expect(box.requests()).toContain("CONFIGURE_EVENT counter=0 event=0x3c unit=0 flags=0x5 value=0 value2=0");
    const analysis = await box.json(["tprof", "analyze", "-s", "tprof.out"]);
    expect(["hot_function", "cold_function"].map((name) => samplesIn(analysis, name) / sample)).toEqual([0.75, 0.25]);
  });

  profilerTest("errnos become clear errors, and leave the earlier profile", async (box) => {
    useStandIn(box, { addon });
    writeFileSync(box.path("tprof.out"), "earlier");
    const failures = [
      [{ STANDIN_COUNTERS: "-1" }, [], "BACKEND_UNAVAILABLE", /no counters/],
      [{ STANDIN_START_ERRNO: "2" }, [], "KERNEL_REFUSED", /TPROF_IOC_START with ENOENT/],
      [{ STANDIN_IDENT: "3" }, ["-e", "LL_CACHE"], "KERNEL_REFUSED", /does not have the event LL_CACHE/],
    ];
    for (const [env, flags, code, message] of failures) {
      const error = await box.error(["tprof", "monitor", ...flags, "--", "touch", "ran"], { env });
      expect(error).toMatchObject({ status: 125, code, message: expect.stringMatching(message) });
    }
    expect(readFileSync(box.path("tprof.out"), "utf8")).toBe("earlier");
    expect(["ran", "tprof.out.meta"].filter((name) => existsSync(box.path(name)))).toEqual([]);
  });

  profilerTest("overflows and dropped buffers are reported", async (box) => {
    useStandIn(box, { addon, STANDIN_SAMPLES: "10100" });
    writeFileSync(box.path("stall"), "");
    await box.ok(["tprof", "start"]);
    await until(async () => (await box.json(["tprof", "stat"])).dropbuf > 0, "a dropped buffer");
    const final = await box.json(["tprof", "stop"]);
    expect(final).toMatchObject({ exact: false, sample: 60_000, overflow: 600, buf: 6 });
    expect([final.dropbuf_sample, codesOf(final)]).toEqual([final.dropbuf * 10_000, ["records_lost"]]);
    expect(statSync(box.path("tprof.out")).size).toBe(60_000 * 24);
  });
});

profilerTest("what the stand-in device cannot do is refused", async (box) => {
  useStandIn(box);
  const failures = [
    [{ STANDIN_VERSION: "4" }, [], "BACKEND_UNAVAILABLE", /ABI version 4/],
    [{ STANDIN_VERSION: "6" }, [], "BACKEND_UNAVAILABLE", /ABI version 6/],
    [{ STANDIN_IDENT: "0" }, [], "BACKEND_UNAVAILABLE", /does not know this processor/],
    [{ STANDIN_OPEN_ERRNO: "6" }, [], "BACKEND_UNAVAILABLE", /no tprof driver.*ENXIO/],
    [{ STANDIN_OPEN_ERRNO: "13" }, [], "PERMISSION_DENIED", /\/dev\/tprof/],
    [{ STANDIN_COUNTERS: "1" }, ["-e", "llc-misses", "-e", "llc-reference"], "LIMIT_EXCEEDED", /only 1 counter$/],
    [{}, ["-e", "LLC-misses"], "NO_SUCH_PROBE", /LLC-misses/],
    [{}, ["-e", "0x100"], "OUT_OF_RANGE", /no event code of Intel/],
    [{}, ["-g"], "UNSUPPORTED", /no call stacks/],
  ];
  for (const [env, flags, code, message] of failures) {
    const error = await box.error(["tprof", "monitor", ...flags, "--", "true"], { env });
    expect(error).toMatchObject({ code, message: expect.stringMatching(message) });
  }
  expect(box.requests().filter((line) => /^(START|CONFIGURE)/.test(line))).toEqual([]);
});

profilerTest(
  "a period that the stand-in's counters cannot hold is refused, and what the hint gives is exact",
  async (box) => {
    const EVENTS = 10_000_000_000;
    useStandIn(box, { STANDIN_EVENTS: String(EVENTS) });
    const [intel, amd, arm] = ["1", "2", "3"].map((STANDIN_IDENT) => ({ env: { STANDIN_IDENT } }));
    const monitor = (...flags) => ["tprof", "monitor", ...flags, "--", "true"];
    const refused = [
      [arm, ["-e", "CPU_CYCLES,=4294967296"], /up to CPU_CYCLES,=4294967295$/],
      [arm, ["-e", "CPU_CYCLES,0.00004"], /a scale of at least 0.000188,/],
      [intel, ["-e", "llc-misses,=2147483649"], /up to llc-misses,=2147483648$/],
      [intel, ["-F", "1"], /-F 4 or more/],
      [amd, ["-e", `ExRetInstr,=${2 ** 48}`], /up to ExRetInstr,=140737488355328$/],
    ];
    for (const [processor, flags, hint] of refused) {
      const error = await box.error(monitor(...flags), processor);
      expect(error).toMatchObject({ code: "OUT_OF_RANGE", hint: expect.stringMatching(hint) });
    }
    expect(box.requests().filter((line) => /^(START|CONFIGURE)/.test(line))).toEqual([]);

    const longest = [
      [arm, "CPU_CYCLES,=4294967295", 4294967295],
      [arm, "CPU_CYCLES,0.000188", 1063829787],
      [intel, "llc-misses,=2147483648", 2147483648],
    ];
    for (const [processor, event, period] of longest) {
      const { exact, sample, buf, totals } = await box.json(monitor("-e", event), processor);
      // Each buffer holds one tick of one of the two CPUs.
      const expected = [true, buf * EVENTS, 2 * Math.floor(((buf / 2) * EVENTS) / period)];
      expect([exact, totals[0].value, sample]).toEqual(expected);
    }
  },
);

profilerTest("a signal that interrupts a read of the stand-in device costs no sample", async (box) => {
  useStandIn(box, { STANDIN_INTERRUPT: "1", STANDIN_READ_MAX: "1001" });
  await box.ok(["tprof", "start"]);
  await until(() => box.requests().includes("EINTR"), "an interrupted read");
  const final = await box.json(["tprof", "stop"]);
  const samples = readSamples(box.path("tprof.out")).length;
  expect([final.exact, final.sample, samples]).toEqual([true, final.buf * 400, final.buf * 400]);
});

profilerTest("without a driver, start says so and starts no holder", async (box) => {
  expect(await box.error(["tprof", "start", "--backend", "tprof"])).toMatchObject({
    status: 1,
    code: "BACKEND_UNAVAILABLE",
  });
  expect([existsSync(box.path("tprof.out")), existsSync(join(box.stateDir, "holder"))]).toEqual([false, false]);
});

profilerTest("the stand-in's ident picks the event table", async (box) => {
  useStandIn(box);
  const list = (ident) => box.json(["tprof", "list"], { env: { STANDIN_IDENT: ident } });
  expect((await list("2")).events).toContainEqual(expect.objectContaining({ name: "ExRetInstr" }));
  const [armv8, armv7] = [await list("3"), await list("4")];
  expect([armv8.default_event, armv8.events.length, armv7.events.length]).toEqual(["CPU_CYCLES", 0x39, 0x1e]);
  expect([0x11, 0x21, 0x33].map((code) => armv8.events[code].name)).toEqual([
    "CPU_CYCLES",
    "BR_RETIRED",
    "LL_CACHE_MISS",
  ]);
});

profilerTest("hitctl filters --pid itself on the stand-in device", async (box) => {
  useStandIn(box, { STANDIN_PID: String(process.pid), STANDIN_READ_MAX: "1001" });
  await box.ok(["tprof", "start", "-e", "unhalted-core-cycles", "--pid", process.pid]);
  const final = await box.json(["tprof", "stop"]);
  const samples = readSamples(box.path("tprof.out"));
  expect(final).toMatchObject({ exact: true, sample: samples.length, filtered: 3 * samples.length });
  expect(new Set(samples.map(({ pid }) => pid))).toEqual(new Set([process.pid]));
});

profilerTest("on the stand-in device count takes no samples, and top adds user mode with -u", async (box) => {
  useStandIn(box);
  const { rows } = await box.json(["tprof", "count", "-e", "llc-misses", "--", "true"]);
  expect(rows.map(({ cpu, value }) => [cpu, value > 0])).toEqual([0, 1].map((cpu) => [cpu, true]));
  expect(box.requests()).toContain("CONFIGURE_EVENT counter=0 event=0x2e unit=0x41 flags=0x3 value=0 value2=0");
  const top = async (...flags) =>
    (await box.json(["tprof", "top", "-i", "0.5", ...flags])).rows.map(
      ({ symbol, percentage }) => `${symbol} ${percentage}`,
    );
  expect(await top("-e", "llc-misses")).toEqual(["hot_function 75", "cold_function 25"]);
  expect(await top("-u")).toEqual(["hot_function 75", "<PID:77> 25"]);
});
