import { execFileSync, spawn } from "node:child_process";
import { chmodSync, chownSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { hitctlPath, isGuest, isRoot, NOBODY } from "./paths.js";

/** Polls until `check` gives something truthy, and returns that. */
export async function until(check, what = String(check), timeoutMs = isGuest ? 90_000 : 30_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(10)) {
    const result = await check();
    if (result) return result;
  }
  throw new Error(`timed out waiting for ${what}`);
}

export function mountsUnder(directory) {
  const points = readFileSync("/proc/self/mounts", "utf8").match(/(?<=^\S+ )\S+/gm);
  return points.filter((point) => point.startsWith(`${directory}/`));
}

const entriesOf = (directory) => (existsSync(directory) ? readdirSync(directory) : []);

/** A scratch directory and a state directory of its own. `close` removes whatever was made in them. */
export class Sandbox {
  #running = new Set();

  /** With `unprivileged`, root's commands run as nobody. */
  constructor({ unprivileged = false, env = {} } = {}) {
    this.dir = mkdtempSync(join(tmpdir(), "hitctl-"));
    this.stateDir = join(this.dir, "state");
    this.identity = unprivileged && isRoot ? { uid: NOBODY, gid: NOBODY } : {};
    chmodSync(this.dir, 0o755);
    if (this.identity.uid) chownSync(this.dir, NOBODY, NOBODY);
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^(HITCTL_(?!TEST|DEBUG)|NODE_OPTIONS$|NODE_EXTRA_CA_CERTS$|NO_COLOR$|FORCE_COLOR$)/.test(name),
    );
    this.env = { ...Object.fromEntries(inherited), HITCTL_STATE_DIR: this.stateDir, ...env };
  }

  path(...parts) {
    return join(this.dir, ...parts);
  }

  /**
   * Starts any program, in the scratch directory. The ChildProcess also has `output` ({ stdout, stderr } so far) and
   * `done`, a promise of { status, signal, stdout, stderr }. Its stdin stays open unless `input` is given.
   */
  spawn(program, args = [], { env, input, ...options } = {}) {
    const child = spawn(program, args.map(String), {
      cwd: this.dir,
      env: { ...this.env, ...env },
      ...this.identity,
      ...options,
    });
    child.output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"]) {
      child[name]?.setEncoding("utf8").on("data", (text) => (child.output[name] += text));
    }
    child.stdin?.on("error", () => {});
    if (input !== undefined) child.stdin?.end(input);
    this.#running.add(child);
    child.on("exit", () => this.#running.delete(child));
    child.done = new Promise((resolve, reject) => {
      child.on("error", (error) => {
        this.#running.delete(child);
        reject(error);
      });
      child.on("close", (code, signal) =>
        resolve({ status: code ?? 128 + constants.signals[signal], signal, ...child.output }),
      );
    });
    return child;
  }

  /** Starts hitctl; see `spawn`. */
  start(args, options) {
    return this.spawn(hitctlPath, args, options);
  }

  /** Runs hitctl to its end. */
  run(args, options) {
    return this.start(args, { input: "", ...options }).done;
  }

  /** Runs a shell script to its end, with hitctl on PATH. */
  sh(script, { env, ...options } = {}) {
    const PATH = `${join(hitctlPath, "..")}:${this.env.PATH}`;
    return this.spawn("sh", ["-c", script], { input: "", env: { PATH, ...env }, ...options }).done;
  }

  /** Runs hitctl, which must succeed. */
  async ok(args, options) {
    const result = await this.run(args, options);
    if (result.status !== 0) throw new Error(`hitctl ${args.join(" ")}: status ${result.status}\n${result.stderr}`);
    return result;
  }

  /** Runs hitctl with --json, which must succeed, and parses the answer. */
  async json(args, options) {
    return JSON.parse((await this.ok(withJson(args), options)).stdout);
  }

  /** Runs hitctl with --json, which must fail with stdout empty: { status, code, message, hint }. */
  async error(args, options) {
    const { status, stdout, stderr } = await this.run(withJson(args), options);
    if (status === 0 || stdout !== "") throw new Error(`hitctl ${args.join(" ")}: status ${status}, stdout ${stdout}`);
    return { status, ...JSON.parse(stderr.trimEnd().split("\n").at(-1)).error };
  }

  async close() {
    for (const child of this.#running) child.kill("SIGKILL");
    await until(() => this.#running.size === 0, "the sandbox's processes to end");
    // Unmounting the bpffs drops its pins, and the holder takes its objects with it.
    if (entriesOf(join(this.stateDir, "holder")).includes("socket")) await this.run(["holder", "stop"]);
    for (let point; (point = mountsUnder(this.dir).at(-1));) execFileSync("umount", ["-l", point]);
    rmSync(this.dir, { recursive: true, force: true });
  }
}

function withJson(args) {
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  return args.toSpliced(end, 0, "--json");
}

/** A Sandbox that is closed when the current test ends. */
export function sandbox(options) {
  const box = new Sandbox(options);
  onTestFinished(() => box.close());
  return box;
}

export const jsonLines = (text) =>
  text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
