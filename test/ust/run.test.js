import { once } from "node:events";
import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { release } from "node:os";
import { describe, expect } from "vitest";
import { hitctlPath, workload } from "../support/index.js";
import { builds, caveatCodes, counts, fired, forkLibrary, NOBODY, plugin, program, ustTest } from "./support.js";

const run = (box, flags, command, options) => box.json(["run", ...flags, "--", ...command], options);
const everything = ["-e", "ust:myapp:*"];
const exactly = (rows) => ({ exact: true, rows });
const outcome = (result) => ({ exact: result.exact, rows: counts(result) });

describe.concurrent.each(Object.keys(builds))("run on %s", (build) => {
  const myapp = () => program("myapp", build);
  const namesLateLibraries = build === "2.16";

  ustTest("gives a row for each tracepoint, over threads, forks and exec'd children", async (box) => {
    const script = `"$0" "fire 1000" "threads 4 500" "fork 70"; "$0" "fire 3"
      LD_PRELOAD=${forkLibrary(build)} "$0" "fire 5" "fork 100" "fire 5"; exit 7`;
    mkdirSync(box.path("tmp"));
    const args = ["run", ...everything, "--json", "--zeros", "--", "sh", "-c", script, myapp()];
    const { status, stdout } = await box.run(args, { env: { TMPDIR: box.path("tmp") } });
    const result = JSON.parse(stdout);
    expect(result).toMatchObject({ backend: "ust", exact: true, caveats: [], total: 4 * 3183, dropped: 0 });
    expect(counts(result)).toEqual({ ...fired(3183), "ust:myapp:never": 0 });
    expect(status).toBe(7);
    expect(readdirSync(box.path("tmp"))).toEqual([]);
  });

  // On 2.16 this also needs keys to be served while "register done" is unanswered.
  ustTest("sums 20 processes at once, as an ordinary user", { unprivileged: true }, async (box) => {
    const script = 'for i in $(seq 20); do "$0" "threads 2 500" & done; wait';
    expect(outcome(await run(box, everything, ["sh", "-c", script, myapp()]))).toEqual(exactly(fired(20_000)));
  });

  ustTest("counts late libraries, a hit once for two probes, and none of the tracer's bookkeeping", async (box) => {
    const loads = [`load ${plugin(build)} 100`, "unload", `load ${plugin(build)} 10`];
    const probes = ["-e", "ust:*", "-e", "ust:plugin:open", "-e", "ust:my?pp:t*"];
    const result = await run(box, probes, [myapp(), "fire 2", "tracef 3", ...loads]);
    const late = { "ust:plugin:open": 110, [namesLateLibraries ? "ust:plugin:close" : "null"]: 220 };
    expect(outcome(result)).toEqual(exactly({ ...fired(2), "ust:lttng_ust_tracef:event": 3, ...late }));
    expect(caveatCodes(result)).toEqual(namesLateLibraries ? [] : ["names_unknown"]);
  });

  ustTest("names 100 tracepoints, and drops the keys that find no room", async (box) => {
    const result = await run(box, ["-e", "ust:wide:*"], [program("wide", build)]);
    const expected = Array.from({ length: 100 }, (_, i) => [`ust:wide:e${String(i).padStart(2, "0")}`, i + 1]);
    expect(outcome(result)).toEqual(exactly(Object.fromEntries(expected)));
    const cramped = await run(box, ["-e", "ust:wide:*", "--max-keys", "10"], [program("wide", build)]);
    expect([cramped.exact, cramped.rows.length, cramped.total + cramped.dropped]).toEqual([false, 10, 5050]);
  });

  ustTest("takes keys and sums that need only the event and the CPU", async (box) => {
    const command = [myapp(), "cpu 0", "tick 3", "cpu 1", "tick 4", `load ${plugin(build)} 1`];
    const { exact, rows } = await run(box, ["-e", "ust:*", "--by", "event,cpu", "--sum", "10"], command);
    const late = namesLateLibraries ? { "ust:plugin:open,1": 10, "ust:plugin:close,1": 20 } : { "null,1": 30 };
    const cells = Object.fromEntries(rows.map(({ key, value }) => [`${key.event},${key.cpu}`, value]));
    expect([exact, cells]).toEqual([true, { "ust:myapp:tick,0": 30, "ust:myapp:tick,1": 40, ...late }]);
  });

  ustTest("fails afterwards for a pattern that never matched, but not for one that never fired", async (box) => {
    const error = await box.error(["run", ...everything, "-e", "ust:myapp:tock", "--", myapp(), "fire 1"]);
    expect(error).toMatchObject({ status: 125, code: "NO_SUCH_PROBE", message: expect.stringContaining("myapp:tock") });
    expect(error.hint).toContain("did you mean ust:myapp:tick");
    expect(await run(box, ["-e", "ust:myapp:never"], [myapp(), "fire 1"])).toMatchObject({ exact: true, total: 0 });
  });

  ustTest("never gives 0 for a filter that does not fit", async (box) => {
    const error = await box.error(["run", ...everything, "--filter", "ms > 100", "--", myapp(), "fire 200"]);
    expect(error).toMatchObject({
      status: 125,
      code: "BAD_EXPRESSION",
      message: expect.stringMatching(/has no field 'ms'/),
    });

    const late = [myapp(), `load ${plugin(build)} 10`];
    const fitting = await run(box, ["-e", "ust:plugin:*", "--filter", "id >= 7"], late);
    expect([fitting.exact, fitting.total]).toEqual([true, 9]);
    for (const flags of [
      ["-e", "ust:plugin:*", "--filter", 'file == "text"'],
      ["-e", "ust:plugin:open", "--filter", 'id == "text"'],
    ]) {
      const { status, stdout, stderr } = await box.run(["run", ...flags, "--json", "--", ...late]);
      if (builds[build].tracer === "2.16" && flags[1].endsWith("*")) {
        expect([status, JSON.parse(stderr).error.code]).toEqual([125, "BAD_EXPRESSION"]);
      } else {
        const result = JSON.parse(stdout);
        expect([result.exact, caveatCodes(result).includes("unreadable")]).toEqual([false, true]);
      }
    }
  });
});

describe.concurrent("the way of counting", () => {
  const pipeWrites = async (box, flags, commands) => {
    const script = '"$@"; grep syscw /proc/$$/io';
    const { stderr } = await box.ok(["run", ...flags, "--json", "--", "sh", "-c", script, "-", ...commands]);
    return Number(/syscw: (\d+)/.exec(stderr)[1]);
  };

  ustTest("is counter events on 2.16, which make no system call, unless notifiers are forced", async (box) => {
    const command = [program("myapp", "2.16"), "tick 5000"];
    expect(await pipeWrites(box, everything, command)).toBeLessThan(100);
    expect(await pipeWrites(box, [...everything, "--ust-mode", "notifiers"], command)).toBeGreaterThanOrEqual(5000);
  });

  ustTest("is an error and not 0 where counter events are forced and cannot work", async (box) => {
    const forced = ["run", ...everything, "--ust-mode", "counter-events", "--"];
    for (const [build, reason] of [
      ["2.13", "older than LTTng-UST 2.16"],
      ["2.13 headers on 2.16", "was not built with LTTng-UST 2.16"],
    ]) {
      const error = await box.error([...forced, program("myapp", build), "fire 5"]);
      expect(error).toMatchObject({ status: 125, message: expect.stringContaining(reason) });
    }
    expect(outcome(await box.json([...forced, program("myapp", "2.16"), "fire 5"]))).toEqual(exactly(fired(5)));
  });

  ustTest("is a notifier for an old provider that a new program loads", async (box) => {
    const command = [program("myapp", "2.16"), "fire 1", `load ${plugin("2.13 headers on 2.16")} 100`];
    // Any key with no row may be among the nameless hits, so none is shown as 0.
    expect(outcome(await run(box, ["-e", "ust:*", "--zeros"], command))).toEqual(exactly({ ...fired(1), null: 300 }));
  });
});

describe.concurrent("run", () => {
  ustTest("is exact or says why when an old provider loads right after a new one", async (box) => {
    const loads = [plugin("2.16", "other"), plugin("2.13 headers on 2.16")].map((file) => `load ${file} 1`);
    const command = [program("myapp", "2.16"), ...loads];
    const result = await run(box, ["-e", "ust:*"], command);
    expect([result.total, caveatCodes(result)]).toEqual(result.exact ? [6, ["names_unknown"]] : [3, ["not_followed"]]);
    expect(await run(box, ["-e", "ust:*", "--ust-mode", "notifiers"], command)).toMatchObject({
      exact: true,
      total: 6,
    });
  });

  ustTest("matches ? against a late library where it learns the names, and else says that it cannot", async (box) => {
    const late = (build) => run(box, ["-e", "ust:plugin:????"], [program("myapp", build), `load ${plugin(build)} 1`]);
    expect(outcome(await late("2.16"))).toEqual(exactly({ "ust:plugin:open": 1 }));
    expect(await late("2.13")).toMatchObject({ exact: false, caveats: [{ code: "unreadable" }] });
  });

  ustTest("reads the names of a stripped program that is not position independent", async (box) => {
    const myapp = program("myapp", "2.16", ["-O2", "-s", "-no-pie", "-fno-pie"]);
    expect(outcome(await run(box, everything, [myapp, "fire 2"]))).toEqual(exactly(fired(2)));
  });

  ustTest("follows root's command to another user, and past variables that would hide it", async (box) => {
    const env = { LTTNG_UST_REGISTER_TIMEOUT: "0", LTTNG_UST_APP_PATH: box.dir };
    const script = `"$0" "fire 1"; setpriv --reuid=${NOBODY} "$1" "fire 10"`;
    const command = ["sh", "-c", script, program("myapp", "2.16"), program("myapp", "2.13")];
    expect(outcome(await run(box, everything, command, { env }))).toEqual(exactly(fired(11)));
  });

  ustTest("counts a program whose file its user cannot read", { unprivileged: true }, async (box) => {
    await box.exec("install", ["-m", "111", program("myapp", "2.16"), box.path("sealed")], { uid: 0 });
    const result = await run(box, everything, ["sh", "-c", './sealed "fire 5"; true']);
    expect([result.exact, result.total, caveatCodes(result).includes("skips_unknown")]).toEqual([true, 20, true]);
  });

  ustTest("names a program that lost LTTNG_HOME, even one that had registered before its exec", async (box) => {
    const myapp = program("myapp", "2.13");
    const script = '"$0" "fire 1"; env -i "$0" "fire 10"; LD_PRELOAD=liblttng-ust.so.1 env -i "$0" "fire 100"';
    const result = await run(box, everything, ["sh", "-c", script, myapp]);
    const lost = { code: "not_followed", message: expect.stringMatching(/^myapp \(pid \d+\).*never registered/) };
    expect([result.exact, counts(result), result.caveats]).toEqual([false, fired(1), [lost, lost]]);
  });

  ustTest("fails with the remedy when the only program lost LTTNG_HOME", async (box) => {
    const error = await box.error(["run", ...everything, "--", "env", "-i", program("myapp", "2.13"), "fire 1"]);
    expect(error).toMatchObject({ code: "KERNEL_REFUSED", hint: expect.stringContaining("pass LTTNG_HOME") });
  });

  ustTest("says that it could not look for such a program where perf events are denied", async (box) => {
    const hitctl = [hitctlPath, "run", ...everything, "--json", "--", program("myapp", "2.13"), "fire 1"];
    const result = JSON.parse((await box.spawn(workload("awkward"), ["deny_perf", ...hitctl]).done).stdout);
    expect([result.exact, counts(result), caveatCodes(result)]).toEqual([true, fired(1), ["skips_unknown"]]);
  });

  ustTest("is not exact for a program that closes the tracer's descriptors", async (box) => {
    const tellsOfChildren = release().localeCompare("6.15", "en", { numeric: true }) >= 0;
    const script = `"$0" "fire 1"; ${tellsOfChildren ? '"$0" close "fire 5"; true' : 'exec "$0" close "fire 5"'}`;
    const args = ["run", ...everything, "--json", "--", "sh", "-c", script, program("myapp", "2.13")];
    const result = JSON.parse((await box.run(args)).stdout);
    expect([result.exact, counts(result)]).toEqual([false, fired(1)]);
    expect(result.caveats[0].message).toContain("closed the tracer's descriptors");
  });

  ustTest("says that nothing registered when the command has no tracer", async (box) => {
    const error = await box.error(["run", ...everything, "--", "true"]);
    expect(error).toMatchObject({ status: 125, code: "NO_SUCH_PROBE", hint: expect.stringContaining("registered") });
  });

  ustTest("refuses what it cannot count before the command starts", async (box) => {
    for (const [flags, code] of [
      [["--by", "pid"], "UNSUPPORTED"],
      [["--sum", "ms"], "UNSUPPORTED"],
      [["--filter", "nice > 0"], "UNSUPPORTED"],
      [["--filter", "ms >"], "BAD_EXPRESSION"],
      [["-e", `ust:myapp:${"x".repeat(250)}`], "BAD_PROBE"],
    ]) {
      const error = await box.error(["run", ...everything, ...flags, "--", "touch", "started"]);
      expect([flags[0], error.status, error.code]).toEqual([flags[0], 125, code]);
    }
    expect(readdirSync(box.dir)).not.toContain("started");
  });
});

describe.concurrent("list --binary", () => {
  const list = async (box, binary) =>
    (await box.json(["list", "ust:*", "--binary", binary], { env: { LD_LIBRARY_PATH: box.dir } })).probes;

  ustTest("shows the tracepoints of a program and its libraries, with their fields", async (box) => {
    copyFileSync(plugin("2.13"), box.path("libplugin.so"));
    const flags = ["-s", "-Wl,--no-as-needed", plugin("2.13")];
    const probes = await list(box, program("myapp", "2.13", flags));
    expect(probes.map(({ name }) => name)).toEqual([
      "ust:myapp:never",
      "ust:myapp:request_end",
      "ust:myapp:request_start",
      "ust:myapp:tick",
      "ust:plugin:close",
      "ust:plugin:open",
    ]);
    const { fields } = probes.find(({ name }) => name === "ust:myapp:request_end");
    expect(fields.map(({ name, type }) => `${name} ${type}`)).toEqual([
      "id i32",
      "ms u32",
      "size u64",
      "delta i8",
      "outcome i32",
      "verb string",
      "port u16",
      "load a float",
    ]);
  });

  ustTest("may be left out, to show the programs that run", async (box) => {
    await box.app("2.16");
    expect((await box.json(["list", "ust:myapp:t*"])).probes.map(({ name }) => name)).toEqual(["ust:myapp:tick"]);
  });

  ustTest("refuses a file that is missing or is not a program", async (box) => {
    expect((await box.error(["list", "ust:*", "--binary", "./missing"])).code).toBe("NO_SUCH_FILE");
    writeFileSync(box.path("cut"), readFileSync(program("myapp", "2.13")).subarray(0, 3000));
    for (const file of ["/etc/passwd", "./cut"]) {
      expect((await box.error(["list", "ust:*", "--binary", file])).code).toBe("BAD_BINARY");
    }
  });
});

ustTest("a context that hides a tracepoint's field is pointed out", async (box) => {
  const flags = ["-e", "ust:reaper:*", "--filter", "pid == 1"];
  const notice = "for the field of ust:reaper:reaped, write args.pid";
  expect((await box.ok(["run", ...flags, "--", program("reaper", "2.13")])).stderr).toContain(notice);
  const running = box.spawn(program("reaper", "2.13"));
  await once(running.stdout, "data");
  expect((await box.ok(["counter", "create", "c", ...flags])).stderr).toContain(notice);
});
