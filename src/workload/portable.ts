import type * as ChildProcess from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { errnoOf, HitctlError } from "../common/errors.ts";
import type { RunningWorkload, StartOptions, Workload, WorkloadEnd } from "./workload.ts";
import { endByExit, endBySignal } from "./end.ts";
import { withVariables } from "./inheritance.ts";
import type { Launch } from "./native.ts";
import { execError, findProgram } from "./program.ts";
import { SignalRelay } from "./relay.ts";

function needsLinux(what: string): HitctlError {
  return new HitctlError("UNSUPPORTED", `${what} needs Linux on x86-64 or arm64, and the FFI package koffi`, {
    hint: "on Linux, reinstall hitctl with its optional dependencies (npm install --include=optional)",
  });
}

function nameAndValue(entry: Buffer): [string, string] {
  const [name = "", ...value] = entry.toString().split("=");
  return [name, value.join("=")];
}

/** Starts the command through child_process, where there is no FFI. docs/guides/run.md lists what that loses. */
export class PortableWorkload implements Workload {
  readonly waitTree = false;
  readonly mayPatch = false;
  private readonly relay: SignalRelay;

  constructor(private readonly launch: Launch) {
    if (launch.waitTree) throw needsLinux("--wait-tree");
    if (launch.timeLimit) throw needsLinux("--timeout");
    if (launch.user) throw needsLinux("--user");
    const { ignoredSignals } = launch.inherited;
    this.relay = new SignalRelay({ groupSignals: undefined, ignoredSignals, seesStops: false });
  }

  start({ env }: StartOptions = {}): RunningWorkload {
    const { spawn } = createRequire(import.meta.url)("node:child_process") as typeof ChildProcess;
    const [name, ...rest] = this.launch.words;
    const environment = withVariables(this.launch.inherited.environment, env);
    const path = findProgram(name, environment);
    this.relay.listen();
    let child: ChildProcess.ChildProcess;
    try {
      child = spawn(String(path), rest.map(String), {
        argv0: String(name),
        env: Object.fromEntries(environment.map(nameAndValue)),
        stdio: this.descriptors(),
      });
    } catch (error) {
      this.relay.release();
      throw execError(name, errnoOf(error) ?? "EINVAL");
    }
    const { pid } = child;
    if (pid === undefined) {
      // The errno only comes later, as an event. The file was found, so what is missing is its interpreter.
      child.on("error", () => {});
      this.relay.release();
      throw execError(name, "ENOENT");
    }
    this.relay.follow(pid, () => {});
    const end = new Promise<WorkloadEnd>((resolve) => {
      child.on("exit", (code, signal) => {
        this.relay.release();
        resolve(signal ? endBySignal(constants.signals[signal], false) : endByExit(code ?? 0, false));
      });
    });
    return { pid, wait: () => end };
  }

  async startStopped(): Promise<never> {
    throw needsLinux("counting from a command's first instruction");
  }

  startBeforeExec(): never {
    throw needsLinux("tracing a command");
  }

  private descriptors(): (number | "ignore")[] {
    const { inherited, stdoutToStderr } = this.launch;
    const length = Math.max(2, ...inherited.descriptors) + 1;
    const table = Array.from({ length }, (_, fd) => (inherited.descriptors.includes(fd) ? fd : "ignore"));
    if (stdoutToStderr) table[1] = table[2] ?? "ignore";
    return table;
  }
}
