import { spawnSync } from "node:child_process";
import { chownSync, copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { bestInterleaved, compile, execute, hitctl } from "./support/measure.js";

const NOBODY = 65534;
const isRoot = process.getuid() === 0;
const STRACE = ["strace", "-f", "-c", "-o", "/dev/null"];

/** Runs commands as an ordinary user, in a directory of that user's. */
class User {
  constructor(scratch) {
    this.home = join(scratch, "home");
    const env = { ...process.env, HOME: this.home, HITCTL_STATE_DIR: join(this.home, "state") };
    this.options = { cwd: this.home, env };
    mkdirSync(this.home);
    if (!isRoot) return;
    const nobody = { uid: NOBODY, gid: NOBODY };
    if (spawnSync(hitctl, ["version"], nobody).status !== 0) {
      console.error("ptrace is measured as root, since the user nobody cannot reach this checkout or Node");
      return;
    }
    for (const directory of [scratch, this.home]) chownSync(directory, NOBODY, NOBODY);
    Object.assign(this.options, nobody);
  }

  run(command) {
    return execute(command, this.options);
  }

  /** Runs a command under the ptrace back end, which must count at least `hits`, and exactly. */
  count(flags, command, hits) {
    const result = this.run([
      hitctl,
      "run",
      "--backend",
      "ptrace",
      "--json",
      "-o",
      "report.json",
      ...flags,
      "--",
      ...command,
    ]);
    const { total, exact } = JSON.parse(readFileSync(join(this.home, "report.json"), "utf8"));
    if (total < hits || !exact) throw new Error(`ptrace counted ${total} of ${hits} hits${exact ? "" : ", inexactly"}`);
    return result;
  }
}

const printed = ({ stdout }) => Number(stdout);

async function functions(user, { quick, rounds, scratch }) {
  const program = compile("bench/support/hot-function.c", scratch);
  const [fast, slow, stopped] = quick ? [5e6, 20_000, 1000] : [5e7, 200_000, 2000];
  const counted = (flags, calls, threads = 1) =>
    printed(user.count(["-e", `uprobe:${program}:counted`, ...flags], [program, calls, threads], calls * threads));
  const under = (prefix, calls, threads = 1) => printed(user.run([...prefix, program, calls, threads]));

  const copy = join(scratch, "hot-function-for-bpf");
  copyFileSync(program, copy);
  const bpf = [hitctl, "run", "--backend", "bpf", "-o", "/dev/null", "-e", `uprobe:${copy}:counted`, "--", copy];

  const best = await bestInterleaved(rounds, {
    untraced: () => under([], fast),
    patched: () => counted([], fast),
    breakpoint: () => counted(["--filter", "tid > 0"], stopped),
    stepped: () => counted(["--no-patch"], stopped),
    ...(isRoot && { uprobe: () => printed(execute([...bpf, slow])) }),
    ltrace: () => under(["ltrace", "-c", "-o", "/dev/null", "-L", "-x", "counted"], stopped),
    uftrace: () => under(["uftrace", "record", "--no-libcall", "-P", "counted"], slow),
    twoUntraced: () => under([], fast / 5, 2),
    twoPatched: () => counted([], fast / 5, 2),
  });
  const added = (name) => best[name] - best.untraced;
  const figure = { name: "ptrace: added to a counted function call", unit: "ns", value: added("patched") };
  const stopping = (how, name) => ({
    ...figure,
    name: `ptrace: added to a function call with ${how}`,
    value: added(name),
    peer: "ltrace -c",
    peerValue: added("ltrace"),
  });
  return [
    ...(isRoot ? [{ ...figure, peer: "a kernel uprobe", peerValue: added("uprobe"), atMost: 0.01 }] : []),
    { ...figure, peer: "uftrace record", peerValue: added("uftrace") },
    { ...figure, peer: "ltrace -c", peerValue: added("ltrace") },
    stopping("a filter", "breakpoint"),
    stopping("--no-patch", "stepped"),
    {
      name: "ptrace: time of a counted function call, with two threads in it",
      unit: "ns",
      value: best.twoPatched,
      peer: "untraced",
      peerValue: best.twoUntraced,
    },
  ];
}

async function systemCalls(user, { quick, rounds, scratch }) {
  const program = compile("bench/support/common-and-rare-calls.c", scratch);
  const [stopped, fast] = quick ? [5000, 100_000] : [20_000, 2_000_000];
  const best = await bestInterleaved(rounds, {
    every: () => printed(user.count([], [program, stopped], stopped)),
    strace: () => printed(user.run([...STRACE, program, stopped])),
    patched: () => printed(user.count(["--wait-tree"], [program, fast], fast)),
    rare: () => printed(user.count(["--wait-tree", "-e", "syscall:getsid"], [program, fast], fast / 100_000)),
    untraced: () => printed(user.run([program, fast])),
  });
  const figure = (how, value) => ({ name: `ptrace: time of a system call, ${how}`, unit: "ns", value });
  const [strace, untraced] = [
    { peer: "strace -f -c", peerValue: best.strace },
    { peer: "untraced", peerValue: best.untraced },
  ];
  return [
    { ...figure("all counted", best.every), ...strace, atMost: 1.5 },
    { ...figure("all counted with --wait-tree", best.patched), ...untraced, atMost: 1.5 },
    { ...figure("a rare one counted with --wait-tree", best.rare), ...untraced, atMost: 1.25 },
  ];
}

async function programs(user, { quick, rounds }) {
  const [directories, bytes, sources] = quick ? [50, 5000, 3] : [1000, 100_000, 20];
  const prepare = `
    git init -q tree
    for d in $(seq ${directories}); do mkdir tree/$d && seq 20 | split -l 1 - tree/$d/; done
    git -C tree add .
    git -C tree -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0 commit -qm files
    for n in $(seq ${sources}); do echo 'int main(void) { return 0; }' > unit$n.c; done`;
  user.run(["sh", "-ec", prepare]);
  const commands = {
    "`find`": ["find", "tree", "-size", "+1M"],
    "`git status`": ["git", "-C", "tree", "status", "--short"],
    "`dd bs=1`": ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", `count=${bytes}`],
    "a build": ["make", "-sB", ...Array.from({ length: sources }, (_, n) => `unit${n + 1}`)],
  };

  /** Milliseconds beyond those of the same hitctl command around `true`, and the best of `peers`. */
  async function beyondStart(flags, command, turns, peers = {}) {
    const best = await bestInterleaved(turns, {
      whole: () => user.count(flags, command, 100).ms,
      start: () => user.count(flags, ["true"], 1).ms,
      ...peers,
    });
    return { ...best, value: best.whole - best.start };
  }

  // What stops at every call takes many seconds.
  const fewRounds = 1;
  const figures = [];
  for (const [subject, command] of Object.entries(commands)) {
    const peers = { untraced: () => user.run(command).ms };
    const { value, untraced } = await beyondStart(["--wait-tree"], command, rounds, peers);
    const { strace } = await bestInterleaved(fewRounds, { strace: () => user.run([...STRACE, ...command]).ms });
    const figure = { name: `ptrace: ${subject} with --wait-tree, less Node's start`, unit: "ms", value };
    const isBuild = command[0] === "make";
    figures.push(
      { ...figure, peer: "untraced", peerValue: untraced, ...(!isBuild && { atMost: 1.6 }) },
      { ...figure, peer: "strace -f -c", peerValue: strace, ...(isBuild && { atMost: 0.5 }) },
    );
    if (command[0] !== "find") continue;
    figures.push({
      name: `ptrace: ${subject} without --wait-tree, less Node's start`,
      unit: "ms",
      value: (await beyondStart([], command, fewRounds)).value,
      peer: "strace -f -c",
      peerValue: strace,
    });
  }
  return figures;
}

export default async function ptrace(options) {
  const user = new User(options.scratch);
  const figures = [];
  for (const measure of [functions, systemCalls, programs]) figures.push(...(await measure(user, options)));
  return figures;
}
