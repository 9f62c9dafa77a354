import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { call, puppet, startPuppet, string, untouchedString } from "../kernel/puppet.js";
import { cliTest, jsonLines, kernelTest, onDemand, until } from "../support/index.js";
import { expectValid } from "../support/schemas.js";
import { look } from "./support.js";

const [LSEEK, KILL, LSEEK_32] = [8, 62, 19];
const capturesIn = (lines) => lines.filter(({ type }) => type === "hit").map(({ captures }) => captures);

const orders = [
  call(1, "access", untouchedString("a \x1b[2Jb"), 4),
  call(1, LSEEK, 99, -5, 1),
  call(1, KILL, 2 ** 31 - 1, 0),
  `call32 1 ${LSEEK_32} 98`,
  call(1, "getxattr", string("/none"), string("user.x"), 0, 0),
];

for (const backend of ["bpf", "ptrace"]) {
  const options = { unprivileged: backend === "ptrace", root: backend === "bpf" };
  cliTest(`${backend} gives every call its own fields, its time and its process`, options, async (box) => {
    const before = Date.now();
    const { stdout } = await box.ok(["trace", "--json", "--", puppet(), ...orders]);
    const lines = jsonLines(stdout);
    expectValid("trace", ...lines);
    const hits = capturesIn(lines);
    expect(lines.at(-1)).toMatchObject({ hits: hits.length, delivered: hits.length, lost: 0, queued: 0, exact: true });
    expect(lines.at(-1).totals).toMatchObject([{ backend }]);
    for (const { time } of hits) {
      expect(time).toMatch(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z$/);
      expect([Date.parse(time) >= before, Date.parse(time) <= Date.now()]).toEqual([true, true]);
    }
    const common = { time: expect.any(String), pid: hits[0].pid, comm: "puppet" };
    expect(hits.filter(({ event }) => /:(access|lseek|kill|getxattr)$/.test(event))).toEqual([
      { ...common, event: "syscall:access", filename: "a \x1b[2Jb", mode: 4 },
      { ...common, event: "syscall:lseek", fd: 99, offset: -5, whence: 1 },
      { ...common, event: "syscall:kill", "args.pid": 2 ** 31 - 1, sig: 0 },
      { ...common, event: "syscall:lseek", fd: 98, offset: expect.any(Number), whence: expect.any(Number) },
      { ...common, event: "syscall:getxattr", pathname: "/none", name: "user.x", value: "0x0", size: 0 },
    ]);
  });
}

cliTest(
  "with a command, the table goes to stderr and the status is the command's",
  { unprivileged: true },
  async (box) => {
    const flags = ["trace", "-e", "syscall-exit:access", "--filter", "mode == 1"];
    const script = `echo out; ${puppet()} '${call(1, "access", string("a \x1b[2Jb"), 1)}'; exit 7`;
    const trace = (...more) => box.run([...flags, ...more, "--", "sh", "-c", script]);
    const [table, chosen, csv, markdown, prometheus] = await Promise.all([
      trace(),
      trace("--capture", "errno,mode", "-o", "hits"),
      ...["csv", "markdown", "prometheus"].map((format) => trace("-e", "syscall-exit:mkdir", "--format", format)),
    ]);
    expect([table.status, table.stdout]).toEqual([7, "out\n"]);
    expect(table.stderr).toMatch(
      /^\d\d:\d\d:\d\d\.\d{6} puppet\[\d+\] syscall-exit:access filename="a \\x1b\[2Jb" mode=1 ret=-2 \(ENOENT\)$/m,
    );
    expect(table.stderr).toMatch(/1 hit = 1 delivered \+ 0 lost \(exact, ptrace\)\n$/);
    expect([chosen.stdout, readFileSync(box.path("hits"), "utf8")]).toEqual(["out\n", "errno=ENOENT mode=1\n"]);
    expect(csv.stdout).toMatch(
      /^type,notifier,token,hits,time,pid,comm,event,fields\nhit,trace,1,1,.*,"filename=""a .*ret=-2"\n$/,
    );
    expect(markdown.stdout).toMatch(
      /^\| time \| pid \| comm \| event \| fields \|\n.*\n.*mode=1 ret=-2 \|\n\n1 hit = /,
    );
    expect(prometheus.stdout).toContain('hitctl_trace_delivered{backend="ptrace"} 1\n');

    expect((await box.error(["trace", "--", "./none"])).status).toBe(127);
    expect((await box.error(["trace", "--pid", 1, "--", "true"])).status).toBe(125);
    expect((await box.error(["trace"])).status).toBe(2);
    expect(await box.error(["trace", "--pid", process.pid])).toMatchObject({ status: 1, code: "PERMISSION_DENIED" });
  },
);

kernelTest("a command runs to its end when the reader of its trace has gone", async (box) => {
  const { stdout } = await box.sh(
    `(hitctl trace --json -- sh -c "${puppet()} 'call 20000 110'; sleep .2; exit 7"; echo $? > status) | head -1; cat status`,
  );
  expect(stdout).toMatch(/^\{"type":"hit".*\n7\n$/);
});

kernelTest("hits = delivered + lost under a flood, and a stalled reader does not hold up Ctrl-C", async (box) => {
  const { pid, tell } = await startPuppet(box);
  const flags = ["trace", "-e", "syscall:getppid", "--tree", pid];
  const [small, stalled] = await Promise.all([look(box, [...flags, "--buffer-size", "4k"]), look(box, flags)]);
  stalled.child.stdout.pause();
  await tell(call(50_000, "getppid"));
  stalled.child.kill("SIGINT");
  await until(() => stalled.child.exitCode !== null, "the stalled trace to end");
  stalled.child.stdout.resume();
  for (const lines of [await small.end(), await stalled.ended()]) {
    const { hits, delivered, lost, exact } = lines.at(-1);
    const reported = lines.reduce((total, { count = 0 }) => total + count, 0);
    expect([hits, delivered + lost, capturesIn(lines).length, reported, exact]).toEqual([
      50_000,
      50_000,
      delivered,
      lost,
      true,
    ]);
    expect(lost).toBeGreaterThan(0);
  }
});

kernelTest("when its target ends, a trace delivers all that is queued", async (box) => {
  const { pid, child, tell } = await startPuppet(box);
  const trace = await look(box, ["trace", "-e", "syscall:getppid", "--pid", pid]);
  await tell(call(50_000, "getppid"));
  child.stdin.end();
  expect((await trace.ended()).at(-1)).toMatchObject({
    delivered: 50_000,
    lost: 0,
    caveats: [{ code: "target_gone" }],
  });
});

kernelTest("a trace of a tree that holds it does not trace itself", async (box) => {
  const { stdout } = await box.sh(
    "(sleep .4; echo >/dev/null) & hitctl trace -e syscall:write --tree $$ --duration 700ms --json; :",
  );
  expect(capturesIn(jsonLines(stdout)).filter(({ comm }) => comm !== "sh")).toEqual([]);
  expect(jsonLines(stdout).at(-1)).toMatchObject({ type: "summary", exact: true });
});

kernelTest("time is a capture of a notifier too, and yields to a field of that name", async (box) => {
  const { rule, order } = await onDemand(box);
  await box.ok(["notifier", "add", "n", ...rule, "--capture", "time,$ctx.time"]);
  await order("calls", 1);
  const [captures] = capturesIn(jsonLines((await box.ok(["notifier", "watch", "--drain", "--json"])).stdout));
  for (const time of Object.values(captures)) expect(Math.abs(Date.parse(time) - Date.now())).toBeLessThan(60_000);

  const { resolveName } = await import("../../src/query/expression/names.ts");
  const event = { name: "e", fields: [{ name: "time", type: { kind: "string" } }], args: [] };
  expect(["time", "$ctx.time"].map((name) => resolveName(name, { name }, event).op)).toEqual(["field", "context"]);
});
