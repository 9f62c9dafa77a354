import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { execute, hitctl } from "../support/measure.js";
import { copyProject, WORKLOADS } from "./workloads.js";

export const GATE_FAILED = 123;

export const USERS = {
  root: { backend: "bpf", prefix: [] },
  nobody: { backend: "ptrace", prefix: ["setpriv", "--reuid", "nobody", "--regid", "65534", "--clear-groups"] },
};

/** A copy of one workload's project that belongs to one user, with a home of its own, as a CI job has. */
export class Checkout {
  constructor(scratch, workload, user) {
    const home = join(scratch, `${workload}-${user}`);
    Object.assign(this, USERS[user], { command: WORKLOADS[workload], directory: join(home, "project") });
    this.baseline = join(home, "counts.json");
    this.report = join(home, "report.json");
    const env = {
      PATH: `/usr/bin:/bin:${dirname(process.execPath)}`,
      HOME: home,
      TMPDIR: join(home, "tmp"),
      HITCTL_STATE_DIR: join(home, "state"),
      GOPROXY: "off",
      npm_config_update_notifier: "false",
    };
    this.options = { cwd: this.directory, env, encoding: "utf8" };
    mkdirSync(env.TMPDIR, { recursive: true });
    copyProject(workload, this.directory);
    execute(["chown", "-R", user, home]);
  }

  /** Fills the caches of Go and Python, so that compiling a changed file is not taken for a regression. */
  warmUp() {
    execute([...this.prefix, ...this.command], this.options);
  }

  /** The status and JSON report of `hitctl run`. Any failure but that of a gate is an error. */
  count(flags) {
    rmSync(this.report, { force: true });
    const [program, ...args] = [...this.prefix, hitctl, "run", ...flags, "--json", "-o", this.report, "--"];
    const { status, stderr, error } = spawnSync(program, [...args, ...this.command], this.options);
    if (status !== 0 && status !== GATE_FAILED) throw new Error(`${this.command.join(" ")}: ${error ?? stderr}`);
    const report = JSON.parse(readFileSync(this.report, "utf8"));
    if (report.backend !== this.backend) throw new Error(`${report.backend} counted, in place of ${this.backend}`);
    return { status, stderr, report };
  }
}
