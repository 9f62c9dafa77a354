import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { busyPrograms, runUnder } from "./support/busy-programs.js";
import { added, callCosts } from "./support/call-cost.js";
import { bestInterleaved, execute, hitctl, inTurns } from "./support/measure.js";
import { bpftraces } from "./support/peers.js";

const HZ = "4000";
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const megabytes = (...files) => sum(files.map((file) => statSync(file).size)) / 1e6;
const monitor = (file, ...flags) => [hitctl, "tprof", "monitor", "-g", "-o", file, ...flags, "--"];
const record = (mode, file, ...flags) => ["perf", "record", "-N", "--call-graph", mode, "-o", file, ...flags, "--"];

function percentWhole(profile) {
  const lines = execute([hitctl, "tprof", "analyze", "--format", "folded", profile]).stdout.trim().split("\n");
  const samples = (some) => sum(some.map((line) => Number(/\d+$/.exec(line))));
  return (100 * samples(lines.filter((line) => !line.includes("[truncated]")))) / samples(lines);
}

/**
 * The share of perf's stacks that hitctl has too, when both sample every page fault of one run. perf prints places in
 * files, so callers are compared by where in its page each call is. A stack that perf cuts short agrees as far as it goes.
 * Its DWARF mode finds no callers in Go, so there it follows frame pointers, and skips the caller of a leaf with no frame.
 */
async function percentAgreeing(program, mode, ours, theirs) {
  const faults = record(mode, theirs, "-e", "page-faults:u", "-c", "1", "-m", "64M");
  await runUnder([...monitor(ours, "-e", "page-faults:u"), ...faults], program);
  const inPage = (hex, back = 0) => (parseInt(hex.slice(-4), 16) - back) & 0xfff;
  const known = new Set([""]);
  for (const line of readFileSync(`${ours}.meta`, "utf8").trim().split("\n")) {
    const { type, callers } = JSON.parse(line);
    if (type !== "stack") continue;
    const calls = callers.map((hex) => inPage(hex, mode === "fp" ? 0 : 1));
    for (const first of mode === "fp" ? [0, 1] : [0])
      calls.forEach((_, i) => known.add(calls.slice(first, i + 1).join()));
  }
  const stacks = execute(["perf", "script", "--no-inline", "-F", "ip", "-i", theirs])
    .stdout.split(/\n\s*\n/)
    .map((stack) => (stack.match(/[0-9a-f]+/g) ?? []).slice(1).filter((hex) => hex !== "f".repeat(16)))
    .filter((callers) => callers.length > 0);
  return (100 * stacks.filter((callers) => known.has(callers.map((hex) => inPage(hex)).join())).length) / stacks.length;
}

async function profiles({ quick, scratch }) {
  const [ours, theirs] = [join(scratch, "prof.out"), join(scratch, "perf.data")];
  const figures = [];
  for (const [name, program] of Object.entries(busyPrograms(scratch, quick ? 1 : 15))) {
    const best = await bestInterleaved(quick ? 1 : 5, {
      alone: () => runUnder([], program),
      own: async () =>
        (await runUnder(monitor(ours, "-F", HZ), program)) +
        execute([hitctl, "tprof", "analyze", "--children", ours]).ms,
      perf: async () =>
        (await runUnder(record("dwarf", theirs, "-F", HZ), program)) +
        execute(["perf", "report", "--stdio", "--no-inline", "-i", theirs]).ms,
    });
    const perf = (what, unit, value, peerValue, atMost) =>
      figures.push({ name: `${name}: ${what}`, unit, value, peer: "perf", peerValue, atMost });
    const share = (what, value) => figures.push({ name: `${name}: ${what}`, unit: "%", value, atLeast: 99 });
    perf("size of the profile", "MB", megabytes(ours, `${ours}.meta`), megabytes(theirs), 0.05);
    perf("time added by recording and reporting", "ms", best.own - best.alone, best.perf - best.alone, 0.2);
    share("stacks that reach the root", percentWhole(ours));
    share("perf's stacks that agree", await percentAgreeing(program, name === "Go" ? "fp" : "dwarf", ours, theirs));
  }
  return figures;
}

async function perHit({ quick, rounds, scratch }) {
  const { getppid, nsPerCall, underRun, underBpftrace } = callCosts({ quick, scratch });
  const { forky } = bpftraces();
  const program = "tracepoint:syscalls:sys_enter_getppid /pid == cpid/ { @[ustack] = count(); }";
  const times = await inTurns(Math.min(rounds, 5), {
    alone: () => nsPerCall(getppid, false),
    own: () => underRun(["-e", "syscall:getppid", "--by", "ustack"], getppid),
    forky: () => underBpftrace(forky, program, getppid, false),
  });
  return added(
    "Time added to a system call by `--by ustack`",
    times.own,
    forky.name,
    times.forky,
    undefined,
    times.alone,
  );
}

async function startUp({ rounds }) {
  const caches = join(process.env.HITCTL_STATE_DIR, "bpf");
  const timeBy = (key) =>
    execute([hitctl, "run", "-e", "syscall:openat", "--by", key, "--", "/usr/bin/python3", "-c", ""]).ms;
  const best = await bestInterleaved(Math.min(rounds, 5), {
    plain: () => timeBy("comm"),
    cold() {
      for (const file of readdirSync(caches)) if (file.startsWith("rules-")) rmSync(join(caches, file));
      return timeBy("ustack");
    },
    cached: () => timeBy("ustack"),
  });
  return ["cold", "cached"].map((tables) => ({
    name: `Added by \`--by ustack\` to a run of python3, tables ${tables}`,
    unit: "ms",
    value: best[tables] - best.plain,
  }));
}

export default async function stacks(options) {
  return [...(await profiles(options)), await perHit(options), ...(await startUp(options))];
}
