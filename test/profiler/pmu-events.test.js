/** Events that sysfs describes, on machines that the tests lay out as folders. */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { findEvent } from "../../src/abi/perf-event-names.ts";
import { hardwareCaveats } from "../../src/backends/perf/hardware.ts";
import { shortfallCaveats } from "../../src/backends/perf/shortfall.ts";
import { parseEventSpec } from "../../src/counting/event-spec.ts";
import { PmuEvents } from "../../src/counting/pmu-events.ts";
import { splitProbes } from "../../src/query/probe.ts";
import { readPmus } from "../../src/sys/perf/pmus.ts";
import { cliTest } from "../support/index.js";
import { codesOf } from "./support.js";

const formats = {
  "format/event": "config:0-7,32-35",
  "format/umask": "config:8-15",
  "format/edge": "config:18",
  "format/ldlat": "config1:0-15",
  "format/filter": "config3:0-63",
};

const uniform = {
  cpu: {
    type: 4,
    ...formats,
    "events/instructions": "event=0xc0",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "events/asks": "event=1,umask=?",
    "events/slots": "event=0x3c",
    "events/slots.scale": "2",
  },
  uncore_imc_0: { type: 14, cpumask: "0", ...formats, "events/reads": "event=4" },
};

const hybrid = {
  cpu_atom: { type: 10, cpus: "2-3", ...formats, "events/mem-loads": "event=0xd0" },
  cpu_core: { type: 4, cpus: "0-1", ...formats, "events/mem-loads": "event=0xcd", "events/wide": "event=7" },
};

function machine(box, units) {
  for (const [unit, files] of Object.entries(units)) {
    for (const [file, text] of Object.entries(files)) {
      mkdirSync(dirname(box.path(unit, file)), { recursive: true });
      writeFileSync(box.path(unit, file), `${text}\n`);
    }
  }
  return new PmuEvents(readPmus(box.dir), [0, 1, 2, 3]);
}

function refusal(pmus, name) {
  try {
    return pmus.find(name);
  } catch ({ code, message, hint }) {
    return `${code}: ${message}; ${hint}`;
  }
}

cliTest("terms go to the bits that their formats name", (box) => {
  const pmus = machine(box, uniform);
  const cases = {
    r1c0: [0x1c0n, 0n],
    r0xff: [0xffn, 0n],
    "mem-loads": [0x1cdn, 3n],
    "cpu/mem-loads,ldlat=30/": [0x1cdn, 30n],
    "cpu/asks,umask=2/": [0x201n, 0n],
    "cpu/event=0x1c2,umask=4,edge/": [0x1000404c2n, 0n],
    "cpu/r11,config1=5/": [0x11n, 5n],
  };
  for (const [name, [config, config1]] of Object.entries(cases))
    expect(pmus.find(name)).toMatchObject({ name, type: 4, config, config1 });
  expect(pmus.find("r11").byCpu).toBeUndefined();
  expect(["read", "reads", "slots"].map((name) => pmus.find(name))).toEqual([undefined, undefined, undefined]);
  expect(pmus.complete(pmus.names()).map(({ name }) => name)).toEqual(["mem-loads"]);
});

cliTest("a bad event is refused with a next step", (box) => {
  const pmus = machine(box, uniform);
  const cases = {
    "cpu/umask=256/": /^BAD_PROBE.* 8 bits for umask; .*0 to 0xff/,
    "cpu/event=x/": /^BAD_PROBE.*write event=N/,
    asks: /^BAD_PROBE.*write umask=N/,
    "cpu/evnet=1/": /^BAD_PROBE.*'evnet'; did you mean .*event.*the terms edge, event, ldlat, umask;/,
    "cpu/filter=1/": /^BAD_PROBE.*'filter'/,
    "cpu/mem-loads,instructions/": /^BAD_PROBE.*its own -e/,
    "cpu/event=1": /^BAD_PROBE.*write PMU\/NAME\//,
    "cpu/event=1/u": /^BAD_PROBE.*:u and :k/,
    r10011: /^BAD_PROBE.*\(0x10000\)/,
    r10000000000000011: /^BAD_PROBE.*64 bits/,
    "cpus/event=1/": /^NO_SUCH_PROBE.*write cpu\/event=1\//,
    "uncore_imc_0/reads/": /^UNSUPPORTED.*perf stat -a/,
  };
  for (const [name, wanted] of Object.entries(cases)) expect(refusal(pmus, name)).toMatch(wanted);
});

cliTest("a machine without counters says so", (box) => {
  expect(refusal(machine(box, { software: { type: 1 } }), "r11")).toMatch(/^NO_SUCH_PROBE.*cpu-clock works/);
});

cliTest("where cores differ, each CPU gets its own code, or the count says what it misses", (box) => {
  const pmus = machine(box, hybrid);
  const codes = ({ byCpu }) =>
    [0, 1, 2, 3].map((cpu) => byCpu.has(cpu) && `${byCpu.get(cpu).type}/${byCpu.get(cpu).config}`);
  const caveats = (name, time_running) => {
    const reading = { thread: 7, cpu: 0, value: 1n, time_enabled: 9n, time_running };
    return codesOf({ caveats: hardwareCaveats(pmus.find(name), name, [reading]) });
  };
  expect(pmus.names()).toEqual(["mem-loads", "cpu_core/wide/"]);
  expect(codes(pmus.find("mem-loads"))).toEqual(["4/205", "4/205", "10/208", "10/208"]);
  expect(codes(pmus.find("cpu_atom/r11/"))).toEqual([false, false, "10/17", "10/17"]);
  expect([caveats("mem-loads", 9n), caveats("mem-loads", 5n)]).toEqual([[], ["multiplexed"]]);
  expect([caveats("wide", 5n), caveats("cpu_atom/mem-loads/", 5n)]).toEqual([["not_followed"], ["not_followed"]]);
  expect(refusal(pmus, "r11")).toMatch(/^UNSUPPORTED.*cpu_atom\/r11\/ or cpu_core\/r11\//);
});

test("the commas among an event's terms separate nothing", () => {
  const name = "cpu/event=1,umask=2/";
  expect(splitProbes(`r11,${name},perf:${name},cs`)).toEqual(
    ["r11", name, name, "context-switches"].map((each) => `perf:${each}`),
  );
  expect(parseEventSpec(`${name}:u,=9`)).toEqual({ name, modes: { user: true, kernel: false }, rate: { period: 9n } });
  expect(parseEventSpec("0x3c/0x01,2").name).toBe("0x3c/0x01");
});

cliTest("modes in perf's place, straight after the slash, are refused with the right form", async (box) => {
  for (const command of [["run"], ["tprof", "count"]]) {
    const { stderr } = await box.run([...command, "-e", "cpu/event=1,umask=2/u", "--", "true"]);
    expect(stderr).toContain("the modes :u and :k may follow");
  }
});

test("samples that fall far short of the total are a caveat, and an ordinary shortfall is none", () => {
  const isShort = (name, totals, samples, { kernel = true, idle = false } = {}) => {
    const event = { event: findEvent(name), name, period: 100_000n, user: true, kernel };
    return shortfallCaveats(event, totals, samples, idle).length > 0;
  };
  expect(isShort("instructions", [24_000_000n], 7)).toBe(true);
  expect(isShort("instructions", [24_000_000n], 200)).toBe(false);
  expect(isShort("instructions", Array(64).fill(99_999n), 0)).toBe(false);
  expect(isShort("cpu-clock", [24_000_000n], 7)).toBe(true);
  expect(isShort("cpu-clock", [24_000_000n], 100)).toBe(false);
  expect(isShort("cpu-clock", [24_000_000n], 7, { kernel: false })).toBe(false);
  expect(isShort("cpu-clock", [24_000_000n], 7, { idle: true })).toBe(false);
});
