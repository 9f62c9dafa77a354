import { spawn } from "node:child_process";
import { once } from "node:events";
import { added, callCosts } from "./support/call-cost.js";
import { compile, hitctl, inTurns } from "./support/measure.js";
import { bpftraces } from "./support/peers.js";

const BY_NUMBER = "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[args->id] = count(); }";
const KEYED = "tracepoint:syscalls:sys_enter_write /pid == cpid && args->fd > 2/ { @[comm, args->fd] = count(); }";

export default async function overhead({ quick, rounds, scratch }) {
  const { getppid, nsPerCall, underRun, underBpftrace } = callCosts({ quick, scratch });
  const write = [...getppid, "write"];
  const emptyProbe = compile("bench/support/empty-probe.c", scratch);
  const { debian12, forky } = bpftraces();

  async function outsideScope() {
    const run = spawn(hitctl, ["run", "--backend", "bpf", "--", "sh", "-c", "echo; cat"], {
      stdio: ["pipe", "pipe", "ignore"],
    });
    await once(run.stdout, "data");
    const ns = nsPerCall(getppid, false);
    run.stdin.end();
    await once(run, "exit");
    return ns;
  }

  const times = await inTurns(rounds, {
    alone: () => nsPerCall(getppid, false),
    empty: () => nsPerCall([emptyProbe, ...getppid], false),
    byName: () => underRun([], getppid),
    outsideScope,
    perf: () => nsPerCall(["perf", "stat", "-x,", "-e", "syscalls:sys_enter_getppid", "--", ...getppid]),
    debian12: () => underBpftrace(debian12, BY_NUMBER, getppid),
    forky: () => underBpftrace(forky, BY_NUMBER, getppid),
    writeAlone: () => nsPerCall(write, false),
    keyed: () => underRun(["-e", "syscall:write", "--filter", "fd > 2", "--by", "comm,fd"], write),
    forkyKeyed: () => underBpftrace(forky, KEYED, write),
  });

  const figure = (name, own, peer, theirs, atMost, baseline = times.alone) =>
    added(name, own, peer, theirs, atMost, baseline);
  const byName = "Time added to a system call that `run` counts by name";
  return [
    figure(byName, times.byName, "perf stat", times.perf, 0.6),
    figure(byName, times.byName, debian12.name, times.debian12, 0.6),
    figure(byName, times.byName, forky.name, times.forky, 0.75),
    figure(byName, times.byName, "an empty probe", times.empty, 1.15),
    figure(
      "The same with a filter and `--by comm,fd`",
      times.keyed,
      forky.name,
      times.forkyKeyed,
      0.8,
      times.writeAlone,
    ),
    figure("Time added to a system call outside the scope", times.outsideScope, "an empty probe", times.empty, 1.4),
  ];
}
