/** Every command that starts a workload or streams, with each standard stream a terminal, a pipe, a file and closed. */
import { once } from "node:events";
import { describe, expect } from "vitest";
import { cliTest, isRoot, isThorough, onDemand, until } from "../support/index.js";
import { freePort } from "../targets/support.js";
import { allStreams, checkWrapper, forEachOf, onTerminal, pairedStreams } from "./support.js";

const exits = ["-e", "syscall:exit_group"];
const faults = ["-e", "page-faults:u"];
const mixes = isThorough ? allStreams : pairedStreams;

const wrappers = {
  run: { flags: () => ["run", ...exits], report: /total 1 in 1 row/ },
  "run --json": { flags: () => ["run", ...exits], json: true, report: /"total":1,/, triesAll: true },
  "trace --json": { flags: () => ["trace", ...exits, "--filter", "error_code == 0"], json: true, report: /"hits":0/ },
  "run with a gate": { flags: () => ["run", ...exits, "--max", "*=1"], report: /pass/ },
  "run on perf": { flags: () => ["run", "-e", "faults"], json: true, report: /"backend":"perf"/ },
  "tprof monitor": { flags: (kinds) => ["tprof", "monitor", ...faults, "-o", kinds], report: /sampled page-faults/ },
  "tprof count --json": { flags: () => ["tprof", "count", ...faults], json: true, report: /"totals":/ },
};

/** Checks a command that writes to stdout until it is done. */
async function checkStream(job, kinds, output) {
  const { status, stdout, stderr } = await job.ended();
  if (stdout !== undefined) expect(stdout, kinds).toMatch(output);
  else if (stderr !== undefined) expect(stderr, kinds).toMatch(/cannot write to stdout/);
  expect(status, kinds).toBe(stdout === undefined ? 1 : 0);
}

/** Leaves a full-screen view with q, or with Ctrl-C where the keyboard is not its stdin. */
async function checkScreen(job, kinds, title) {
  await until(() => job.screen().includes(title), `${title} with the streams ${kinds}`);
  job.type(kinds[0] === "t" ? "q" : "\x03");
  expect((await job.ended()).status, kinds).toBe(kinds[0] === "t" ? 0 : 130);
}

async function counting(box) {
  const target = await onDemand(box);
  await box.ok(["counter", "create", "c", "-e", "page-faults", ...target.scope]);
  await target.order("faults", 10);
}

describe.each(isRoot ? ["root", "an ordinary user"] : ["an ordinary user"])("as %s", (user) => {
  const options = { unprivileged: user !== "root" };

  for (const [name, { triesAll, ...wrapper }] of Object.entries(wrappers)) {
    const streams = triesAll && (user === "root" || !isRoot) ? allStreams : mixes;
    cliTest(name, options, (box) => forEachOf(streams, (kinds) => checkWrapper(box, kinds, wrapper)));
  }

  cliTest("counter watch", options, async (box) => {
    await counting(box);
    const watch = ["hitctl", "counter", "watch", "c", "--count", "2", "--interval", "10ms"];
    await forEachOf(mixes, (kinds) => checkStream(onTerminal(box, kinds, watch), kinds, /(page-faults\W+10.*){2}/s));
  });

  cliTest("stat", options, async (box) => {
    const stat = [
      "hitctl",
      "stat",
      "-e",
      "page-faults",
      "--zeros",
      "--duration",
      "1ms",
      ...(await onDemand(box)).scope,
    ];
    await forEachOf(mixes, (kinds) => checkStream(onTerminal(box, kinds, stat), kinds, /page-faults/));
  });

  cliTest("notifier watch", options, async (box) => {
    const target = await onDemand(box);
    // An ordinary user's notifiers are on ust, where no program is needed for the summary.
    const probe = user === "root" ? target.rule : ["-e", "ust:none:none", ...target.scope];
    await box.ok(["notifier", "add", "n", ...probe], { env: { LTTNG_HOME: box.dir } });
    if (user === "root") await target.order("calls", 1000);
    const limit = user === "root" ? ["--count", "1"] : ["--drain"];
    const output = user === "root" ? /"type":"hit".*"type":"summary"/s : /"type":"summary"/;
    // A notifier has one watcher at a time.
    for (const kinds of mixes) {
      await checkStream(onTerminal(box, kinds, ["hitctl", "notifier", "watch", ...limit, "--json"]), kinds, output);
    }
  });

  cliTest("top", options, async (box) => {
    await counting(box);
    await forEachOf(mixes, async (kinds) => {
      const job = onTerminal(box, kinds, ["hitctl", "top"]);
      if (kinds[1] === "t") return checkScreen(job, kinds, "perf:page-faults");
      const { status, stderr = "needs a terminal" } = await job.ended();
      expect([status, stderr], kinds).toEqual([2, expect.stringContaining("needs a terminal")]);
    });
  });

  cliTest("tprof top", options, async (box) => {
    const { scope } = await onDemand(box);
    await forEachOf(mixes, (kinds) => {
      const job = onTerminal(box, kinds, ["hitctl", "tprof", "top", ...faults, "-i", "10ms", ...scope]);
      return kinds[1] === "t" ? checkScreen(job, kinds, "tprof top") : checkStream(job, kinds, /SYMBOL/);
    });
  });

  cliTest("serve", options, (box) =>
    forEachOf(mixes, async (kinds) => {
      const address = `127.0.0.1:${await freePort()}`;
      const job = onTerminal(box, kinds, ["hitctl", "serve", "--listen", address]);
      const answer = await until(() => fetch(`http://${address}/metrics`).catch(() => false), `serve with ${kinds}`);
      expect(await answer.text(), kinds).toContain("hitctl_build_info");
      job.type("\x03");
      const { status, stderr = "serving" } = await job.ended();
      expect([status, stderr], kinds).toEqual([0, expect.stringContaining("serving")]);
    }),
  );

  cliTest("terminal modes that the workload or a pager sets outlast hitctl", options, async (box) => {
    const scripts = [
      "hitctl run -- stty -icanon",
      "hitctl run --json -- stty -icanon | cat",
      // hitctl's second sample finds the pipe closed, after the reader has set its modes.
      "hitctl counter watch c --interval 50ms | { read -r _; stty -icanon </dev/tty; }",
    ];
    await counting(box);
    for (const script of scripts) {
      const { screen } = await onTerminal(box, "ttt", ["sh", "-c", `${script}; stty -a`]).ended();
      expect(screen, script).toContain("-icanon");
    }
  });

  cliTest("a signal does not cut off a report whose reader is only slow", options, async (box) => {
    await box.ok(["counter", "create", "c", "--backend", "perf", "--size", "40k"]);
    const reader = box.spawn("sh", ["-c", "for i in 1 2 3 4 5 6; do head -c 250000; sleep 0.5; done; cat"]);
    const watch = box.start(["counter", "watch", "c", "--zeros", "--json"], {
      stdio: ["ignore", reader.stdin, "pipe"],
    });
    reader.stdin.destroy();
    await once(reader.stdout, "data");
    watch.kill("SIGINT");
    expect((await watch.done).status).toBe(0);
    expect(JSON.parse((await reader.done).stdout).rows).toHaveLength(40_000);
  });

  cliTest("a signal ends a command whose reader has stalled", options, async (box) => {
    await box.ok(["counter", "create", "c", "--backend", "perf", "--size", "100k"]);
    const commands = [
      ["counter", "watch", "c", "--zeros"],
      [
        "run",
        "-e",
        "syscall:access",
        "--by",
        "filename",
        "--json",
        "--",
        "perl",
        "-e",
        "require POSIX; POSIX::access('x' x 200 . $_, 0) for 1..5000",
      ],
    ];
    await forEachOf(commands, async (args) => {
      const child = box.start(args);
      await once(child.stdout, "data");
      child.stdout.pause();
      child.kill("SIGTERM");
      await until(() => child.signalCode === "SIGTERM", `${args[0]} to end`);
      child.stdout.destroy();
    });
  });
});
