import { join } from "node:path";
import { Chalk } from "chalk";
import { expect, test } from "vitest";
import { TopView } from "../../src/features/live/top-view.ts";
import { checkout, cliTest, jsonLines, kernelTest, until } from "../support/index.js";
import { puppet, read, statOf, terminal, write } from "./support.js";

async function counting(box) {
  const workload = await puppet(box);
  await box.ok(["counter", "create", "calls", "--by", "comm", "-e", "syscall:getppid", "--pid", workload.pid]);
  return workload;
}

kernelTest("watch streams values and rates, and marks a reset", async (box) => {
  const { act } = await counting(box);
  await act("getppid=10");
  const watch = box.start(["counter", "watch", "calls", "--json", "--interval", "50ms"]);
  const lines = () => jsonLines(watch.output.stdout.replace(/.*$/, ""));
  await until(() => lines().length > 0);
  await act("getppid=500");
  await until(() => lines().at(-1).total === 510);
  const [first, ...later] = lines();
  expect(first).toMatchObject({
    type: "sample",
    rate: null,
    rows: [{ key: { comm: "tally" }, value: 10, delta: null }],
  });
  expect(later.reduce((sum, { rows }) => sum + rows[0].delta, 0)).toBe(500);
  for (const { delta, rate, interval_seconds } of later.filter(({ delta }) => delta > 0)) {
    expect((rate * interval_seconds) / delta).toBeCloseTo(1, 1);
  }

  await box.ok(["counter", "clear", "calls"]);
  expect(await until(() => lines().find(({ reset }) => reset))).toMatchObject({ total: 0, rate: null });
  watch.kill("SIGINT");
  expect((await watch.done).status).toBe(0);
});

kernelTest("watch writes one CSV table, and ends with an error when its counter goes", async (box) => {
  await (await counting(box)).act("comm==cmd", "getppid=4");
  const { stdout } = await box.ok([
    "counter",
    "watch",
    "calls",
    "--format",
    "csv",
    "--count",
    "2",
    "--interval",
    "10ms",
  ]);
  expect(stdout.replace(/^\d.*?Z/gm, "T")).toBe(
    "time,key,value,delta,rate,exact\nT,'=cmd,4,,,true\nT,'=cmd,4,0,0,true\n",
  );
  const perCpu = await box.ok(["counter", "watch", "calls", "--format", "csv", "--count", "1", "--per-cpu"]);
  expect(perCpu.stdout).toMatch(/^time,key,cpu,value,delta,rate,exact\n(?:\S+Z,'=cmd,\d+,[1-4],,,true\n)+$/);
  const watch = box.start(["counter", "watch", "calls", "--interval", "50ms"]);
  await until(() => /=cmd +4 +0 +0\n/.test(watch.output.stdout));
  await box.ok(["counter", "destroy", "calls"]);
  expect(await watch.done).toMatchObject({ status: 1, stderr: expect.stringContaining("NO_SUCH_COUNTER") });
});

kernelTest("a suspended watch holds up no other command", async (box) => {
  await box.ok(["counter", "create", "large", "--size", "50k"]);
  // The kernel stops no process of a group that is orphaned, as that of a test run may be.
  const script =
    "set -m; hitctl counter watch large --json --interval 10ms & echo $! >&2; set +m; read -r _; kill -9 $!";
  const PATH = `${join(checkout, "bin")}:${box.env.PATH}`;
  const shell = box.spawn("bash", ["-c", script], { env: { PATH }, detached: true });
  try {
    await until(() => shell.output.stdout.includes("\n"));
    const pid = Number(/^\d+$/m.exec(shell.output.stderr));
    for (let round = 0; round < 3; round++) {
      process.kill(pid, "SIGTSTP");
      await until(() => statOf(pid)[0] === "T");
      expect((await box.sh("flock -n state/locks/state true")).status).toBe(0);
      const { length } = shell.output.stdout;
      process.kill(pid, "SIGCONT");
      await until(() => shell.output.stdout.length > length);
    }
  } finally {
    shell.stdin.end();
    await shell.done;
  }
});

test("top has no rate for what it cannot read, and puts doubts before other remarks", () => {
  const view = new TopView("rate", false, new Chalk({ level: 0 }));
  const frame = (counters, names) => {
    view.update(counters, names);
    return view.render({ columns: 100, rows: 10 }).join("\n");
  };
  const counter = (name, code) => ({
    name,
    counter: { id: name, rules: [], enabled: true },
    result: { rows: [], total: 0n, perCpu: false, caveats: [{ code, message: "why" }] },
  });
  const counters = [...[..."abcde"].map((name) => counter(name, "skips_unknown")), counter("z", "dropped")];
  expect(frame(counters)).toMatch(/ -\/s .*\nz: inexact: why/);
  expect(frame(counters)).toContain(" 0/s ");
  expect(frame([counters[0], { name: "b", error: { message: "lost" } }])).toMatch(/ -\/s .*\nb: lost/);
  expect(frame([counters[0]], ["a", "b"])).toMatch(/ -\/s .*\nb: destroyed/);
});

cliTest("top and watch refuse what they cannot show", async (box) => {
  expect((await box.run(["top"])).stderr).toContain("there are no counters");
  expect((await box.error(["counter", "watch", "none"])).code).toBe("NO_SUCH_COUNTER");
  expect((await box.error(["counter", "watch", "none", "--interval", "1ms"])).status).toBe(2);
});

kernelTest("top ranks keys, sorts, splits by CPU and follows a resize", { programs: ["tmux"] }, async (box) => {
  const { act } = await counting(box);
  await act("comm=zebra", "getppid=5000", "comm=\x1b[2Jant", "getppid=20");
  expect((await box.run(["top"])).stderr).toContain("top needs a terminal");
  const { shows, press, tmux } = await terminal(box, "hitctl top --interval 200ms");
  await shows(/RATE\/s +VALUE +HISTORY +COUNTER +KEY\n +0 +5,000 +calls +zebra\n +0 +20 +calls +\\x1b\[2Jant\n/);
  await act("getppid=100");
  await shows(/ 120 +[▁-█]+ +calls +\\x1b/);
  press("k");
  await shows(/by key\n.*\n.*ant\n.*zebra\n/);
  press("i");
  await shows(/by key, inverted\n.*\n.*zebra\n/);
  press("c");
  await shows(/per CPU\n.* CPU +COUNTER +KEY\n.* \d+ +calls +zebra/);
  tmux("resize-window", "-x", 48, "-y", 6);
  await shows(/^hitctl top.*\n +RATE\/s +VALUE +CPU(?:.*\n){4}q quit/);
});

kernelTest("top restores the terminal however it ends", { programs: ["tmux"] }, async (box) => {
  await counting(box);
  const once = `sh -c 'echo $$ > pid; exec hitctl top'; echo "$round status $? $(stty -g)"`;
  write(box, "loop", `echo "before $(stty -g)"; while read -r round; do ${once}; done`);
  const { shows, press, tmux } = await terminal(box, "sh loop", { columns: 200, rows: 40 });
  const [, settings] = await shows(/before (\S+)/);
  const signal = (name) => () => process.kill(Number(read(box, "pid")), name);
  const endings = [
    [() => press("q"), 0],
    [() => press("C-c"), 0],
    [signal("SIGTERM"), 143],
    [signal("SIGHUP"), 129],
  ];
  // Each round has its own name, or the line of the one before could pass for its end.
  for (const [round, [end, status]] of endings.entries()) {
    press(`round${round}`, "Enter");
    await shows(/no hits yet/);
    expect(tmux("display", "-p", "#{alternate_on} #{cursor_flag}")).toBe("1 0\n");
    end();
    await shows(new RegExp(`round${round} status ${status} ${settings}\\s*$`));
    expect(tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}")).toBe("0 1 1\n");
  }
});
