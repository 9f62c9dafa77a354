/** Instrumented programs for both tracers, and a sandbox in which they can reach no daemon but the test's own. */
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readlinkSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "vitest";
import { checkout, hasProgram, isRoot, NOBODY, Sandbox, skipBecause, until, workload } from "../support/index.js";

const TRIPLET = "x86_64-linux-gnu";
const HOST_HEADER = `/usr/include/${TRIPLET}/lttng/tracepoint.h`;
/** Where every user of the sandbox sees the forky tree. */
const FORKY = "/run/forky";

let tree;
export const forkyTree = () =>
  (tree ??= execFileSync(join(checkout, "test/guest/prepare"), ["forky"], { encoding: "utf8" }).trim());

/** What this machine lacks for these tests, or "". */
function findLack() {
  if (!isRoot) return "needs root, for a mount namespace";
  if (!existsSync(HOST_HEADER) || !hasProgram("cc")) return "needs cc and liblttng-ust-dev on x86-64";
  if (spawnSync("unshare", ["--mount", "true"]).status !== 0) return "needs the right to make a mount namespace";
  try {
    forkyTree();
    return "";
  } catch {
    return "needs the forky tree, which test/guest/prepare forky could not make";
  }
}
let lack;

/** The tracer that a program runs on, and the headers that it was built with. */
export const builds = {
  2.13: { tracer: "2.13", headers: "2.13" },
  2.16: { tracer: "2.16", headers: "2.16" },
  "2.13 headers on 2.16": { tracer: "2.16", headers: "2.13" },
};

export function includeFlags(headers) {
  if (headers === "2.13") return [];
  // Only the lttng directory is taken from the tree: its libc headers are newer than the host's library.
  const directory = join(checkout, "build/ust-2.16/include");
  execFileSync("sh", [
    "-c",
    'mkdir -p "$1" && ln -sfn "$2" "$1/lttng"',
    "-",
    directory,
    `${forkyTree()}/usr/include/${TRIPLET}/lttng`,
  ]);
  return [`-I${directory}`];
}

function linkFlags(tracer) {
  if (tracer === "2.13") return ["-llttng-ust", "-llttng-ust-common"];
  const [built, run] = [forkyTree(), FORKY].map((root) => `${root}/usr/lib/${TRIPLET}`);
  return [
    `${built}/liblttng-ust.so`,
    `${built}/liblttng-ust-common.so`,
    `-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,${run},--dynamic-linker,${run}/ld-linux-x86-64.so.2`,
  ];
}

const compiled = new Map();

/** test/workloads/ust/NAME.c, compiled as quickly as can be. One for 2.16 runs only in the sandbox. */
export function program(name, build, flags = []) {
  const { tracer, headers } = builds[build];
  const id = [name, build, ...flags].join(" ");
  if (!compiled.has(id)) {
    const all = ["-O0", "-g0", ...includeFlags(headers), ...flags, ...linkFlags(tracer)];
    compiled.set(id, workload(`ust/${name}.c`, { flags: all }));
  }
  return compiled.get(id);
}

export const plugin = (build, provider = "plugin") =>
  program("plugin", build, ["-shared", "-fPIC", `-Wl,-soname,lib${provider}.so`, `-DPLUGIN=${provider}`]);

export const forkLibrary = (build) =>
  `${builds[build].tracer === "2.16" ? FORKY : ""}/usr/lib/${TRIPLET}/liblttng-ust-fork.so.1`;

/** What `fire N` of myapp counts. */
export const fired = (n) => ({ "ust:myapp:request_start": n, "ust:myapp:request_end": n, "ust:myapp:tick": 2 * n });

/** A result's rows as an object. */
export const counts = ({ rows }) =>
  Object.fromEntries(rows.map(({ key, index, value }) => [key ? String(Object.values(key)[0]) : String(index), value]));

export const caveatCodes = ({ caveats }) => caveats.map(({ code }) => code);

/** Undefined for a process that has ended. */
function namespaceOf(pid) {
  try {
    return readlinkSync(`/proc/${pid}/ns/mnt`);
  } catch {
    return undefined;
  }
}

/** Its commands share a mount namespace with a /run and a /dev/shm of its own, and have their own LTTNG_HOME. */
class UstSandbox extends Sandbox {
  #keeper;
  /** As announced by the commands that started them. */
  #holders = [];

  constructor({ system = false, ...options }) {
    super(options);
    this.env = Object.fromEntries(Object.entries(this.env).filter(([name]) => !name.startsWith("LTTNG_")));
    this.env.HOME = this.dir;
    if (!system) this.env.LTTNG_HOME = this.dir;
  }

  async open() {
    const script = `mount -t tmpfs none /run && mount -t tmpfs none /dev/shm && mkdir ${FORKY} && mount --bind "$1" ${FORKY} && echo && exec cat`;
    this.#keeper = spawn("unshare", ["--mount", "sh", "-c", script, "-", forkyTree()], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    await once(this.#keeper.stdout, "data");
    return this;
  }

  /** A path as the sandbox's commands see it. */
  inside(path) {
    return `/proc/${this.#keeper.pid}/root${path}`;
  }

  spawn(command, args = [], { uid = this.identity.uid ?? 0, ...options } = {}) {
    const entry = [
      `--target=${this.#keeper.pid}`,
      "--mount",
      `--wdns=${this.dir}`,
      `--setuid=${uid}`,
      `--setgid=${uid}`,
    ];
    return super.spawn("nsenter", [...entry, command, ...args], { ...options, uid: 0, gid: 0 });
  }

  async run(args, options) {
    const result = await super.run(args, options);
    const started = /started the holder \(pid (\d+)\)/.exec(result.stderr);
    if (started) this.#holders.push(Number(started[1]));
    return result;
  }

  /** Runs a program to its end, which must succeed. */
  async exec(command, args, options) {
    const result = await this.spawn(command, args, { input: "", ...options }).done;
    if (result.status !== 0) throw new Error(`${command}: status ${result.status}\n${result.stderr}`);
    return result;
  }

  /** Makes `child`, which runs myapp with "-", take commands: `ask` resolves with the last answer. */
  async converse(child, input = child.stdin) {
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const answer = async () => {
      const { value, done } = await lines.next();
      if (done) throw new Error(`the program ended: ${JSON.stringify(await child.done)}`);
      return Number(value);
    };
    const ask = async (...commands) => {
      let last;
      for (const command of commands) {
        input.write(`${command}\n`);
        last = await answer();
      }
      return last;
    };
    const end = () => (input.end(), child.done);
    return { pid: await answer(), child, ask, end };
  }

  /** Starts myapp, which then waits for commands. */
  app(build, { args = [], preload = "", ...options } = {}) {
    return this.converse(this.spawn("env", [`LD_PRELOAD=${preload}`, program("myapp", build), ...args, "-"], options));
  }

  /** Runs myapp's commands to their end. */
  fire(build, commands, options) {
    return this.exec(program("myapp", build), commands, options);
  }

  /** Starts lttng-tools 2.16's daemon on the system socket. `lttng` runs its client. */
  async sessionDaemon() {
    const forky = join(checkout, "test/guest/forky");
    // The script finds its tree from the real home.
    const env = { HOME: process.env.HOME, LTTNG_HOME: this.dir };
    const child = this.spawn(forky, ["lttng-sessiond", "--no-kernel"], { env });
    const lttng = (...args) => this.exec(forky, ["lttng", "--no-sessiond", ...args], { env });
    await until(() => lttng("list").catch(() => false), "lttng-sessiond to start");
    const stop = () => (child.kill(), child.done);
    return { pid: child.pid, lttng, stop, inTree: (...command) => this.exec(forky, command, { env }) };
  }

  async aggregate(name, ...flags) {
    return this.json(["counter", "aggregate", name, ...flags]);
  }

  #runningHolder() {
    return this.#holders.findLast((pid) => namespaceOf(pid) === namespaceOf(this.#keeper.pid));
  }

  async holderPid() {
    return this.#runningHolder() ?? (await this.json(["holder", "status"])).pid;
  }

  /** Killing the holder spares a `holder stop`; its sockets and memory go with the sandbox. */
  async close() {
    const holder = this.#runningHolder();
    if (holder) {
      process.kill(holder, "SIGKILL");
      rmSync(join(this.stateDir, "holder/socket"), { force: true });
    }
    await super.close();
    this.#keeper.stdin.end();
    await once(this.#keeper, "exit");
  }
}

/** `ustTest(name, [{ unprivileged, system }], async (box) => ...)`. With `system` there is no LTTNG_HOME. */
export function ustTest(name, ...rest) {
  const body = rest.pop();
  // Several at a time, because some wait out a tracer's timeouts.
  test.concurrent(name, async (context) => {
    if ((lack ??= findLack())) skipBecause(context, lack);
    const box = await new UstSandbox(rest[0] ?? {}).open();
    context.onTestFinished(() => box.close());
    await body(box, context);
  });
}

export const descriptorCount = (pid) => readdirSync(`/proc/${pid}/fd`).length;

export { NOBODY, until };
