import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { added } from "./support/call-cost.js";
import { bestInterleaved, compile, execute, hitctl, inTurns } from "./support/measure.js";
import { bpftraces } from "./support/peers.js";

const COUNTING_MS = 300;

/**
 * From a tool's start to its first counted hit, plus from SIGINT to its answer. The target's calls carry the time, so
 * the lowest that the tool has seen is that of the first hit.
 */
async function responseTime([command, ...args], answer) {
  const started = process.hrtime.bigint();
  const child = spawn(command, args);
  const ended = once(child, "close");
  let output = "";
  let answered;
  const begun = new Promise((resolve) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        if (/counting|BEGUN/.test(output)) resolve();
        if (answer.test(output)) answered ??= process.hrtime.bigint();
      });
    }
  });
  await Promise.race([begun, ended]);
  await new Promise((resolve) => setTimeout(resolve, COUNTING_MS));
  const interrupted = process.hrtime.bigint();
  child.kill("SIGINT");
  await ended;
  if (!answered) throw new Error(`${command} gave no answer: ${output}`);
  const firstHit = BigInt(answer.exec(output)[1]) * 1_000_000n;
  return Number(firstHit - started + (answered - interrupted)) / 1e6;
}

async function response({ rounds, scratch }) {
  const { forky } = bpftraces();
  const { pid } = spawn(compile("bench/support/timed-calls.c", scratch), { stdio: "ignore" });
  const stat = [hitctl, "stat", "-e", "syscall:lseek", "--pid", pid, "--by", "offset", "--sort", "key", "--limit", 1];
  // bpftrace sorts its rows by value, so it keeps the lowest key apart.
  const action = "@[args.offset] = count(); @first = min(args.offset);";
  const program = `BEGIN { printf("BEGUN\\n"); } tracepoint:syscalls:sys_enter_lseek /pid == ${pid}/ { ${action} }`;
  try {
    const best = await bestInterleaved(rounds, {
      stat: () => responseTime([...stat, "--format", "csv"].map(String), /^(\d+),\d+$/m),
      bpftrace: () => responseTime([...forky.command, "-e", program], /@first: (\d+)/),
      chroot: () => execute([forky.command[0], "true"]).ms,
    });
    const name = "`stat`: from its start to the first hit, plus from the end to its answer";
    return {
      name,
      unit: "ms",
      value: best.stat,
      peer: forky.name,
      peerValue: best.bpftrace - best.chroot,
      atMost: 0.2,
    };
  } finally {
    process.kill(pid);
  }
}

async function bystanderCosts({ quick, rounds, scratch }) {
  const calls = [compile("bench/support/calls.c", scratch), String(quick ? 5 : 200)];
  const emptyProbe = compile("bench/support/empty-probe.c", scratch);
  const nsPerCall = (command) => Number(/ns per call: ([\d.]+)/.exec(execute(command).stdout)[1]);
  const root = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/self/mounts", "utf8"))[1];
  const id = randomBytes(32).toString("hex");
  const [container, unit] = [`${root}/docker-${id}.scope`, `hitctl-bench-${process.pid}.service`];
  const deeper = `${root}/hitctl-bench-${process.pid}/inner`;
  const callsFromDeeper = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', deeper, ...calls];
  const target = spawn("sleep", ["infinity"]);

  /** The cgroup `restarted` is made anew once the probe is there. */
  async function beside(flags, restarted, bystander = calls) {
    if (restarted) mkdirSync(restarted);
    const stat = spawn(hitctl, ["stat", ...flags.map(String)], { stdio: ["ignore", "ignore", "pipe"] });
    for await (const text of stat.stderr.iterator({ destroyOnReturn: false })) if (/counting/.test(text)) break;
    if (restarted) for (const change of [rmdirSync, mkdirSync]) change(restarted);
    const ns = nsPerCall(bystander);
    if (restarted) rmdirSync(restarted);
    if (!stat.kill("SIGINT")) throw new Error(`stat ${flags.join(" ")} ended early`);
    await once(stat, "exit");
    return ns;
  }

  const scopes = {
    "`--tree`": () => beside(["--tree", target.pid]),
    "`--comm 'postgres*'`": () => beside(["--comm", "postgres*"]),
    "`--comm '*worker*'`": () => beside(["--comm", "*worker*"]),
    "`--unit`, after a restart": () => beside(["--unit", unit], `${root}/${unit}`),
    "`--unit`, after a restart, from a deeper cgroup": () =>
      beside(["--unit", unit], `${root}/${unit}`, callsFromDeeper),
    "`--container`": () => beside(["--container", id]),
  };
  for (const cgroup of [container, deeper]) mkdirSync(cgroup, { recursive: true });
  try {
    writeFileSync(`${container}/cgroup.procs`, String(target.pid));
    const times = await inTurns(rounds, {
      alone: () => nsPerCall(calls),
      empty: () => nsPerCall([emptyProbe, ...calls]),
      ...scopes,
    });
    return Object.keys(scopes).map((scope) =>
      added(
        `Time added to a system call outside ${scope}`,
        times[scope],
        "an empty probe",
        times.empty,
        1.3,
        times.alone,
      ),
    );
  } finally {
    target.kill();
    await once(target, "exit");
    for (const cgroup of [container, deeper, dirname(deeper)]) rmdirSync(cgroup);
  }
}

export default async function targets(settings) {
  return [await response(settings), ...(await bystanderCosts(settings))];
}
