import { readSync, writeSync } from "node:fs";
import { unlessErrno } from "../common/errors.ts";
import type { Descriptor } from "../sys/descriptor.ts";
import { procMatchesPids, readProc, statusBit } from "../sys/proc.ts";
import { killChild, openPipe, waitFor, WNOHANG, processGroupOf } from "../sys/process.ts";
import { Trampoline, execStep, type Step } from "../sys/child/trampoline.ts";
import { SHELL } from "./program.ts";

/** A pending signal is discarded when its action changes to "ignore". The loop ends when hitctl does. */
const SCRIPT = 'exec >&-; while read -r signal; do trap : $signal; trap "" $signal; done';

/**
 * Tells a signal that was sent to hitctl's whole process group, as a terminal's are, from one sent to hitctl alone.
 * A signal does not say which it is. So an idle shell sits in the group with every signal blocked: what is pending
 * there went to the group.
 */
export class GroupSignalDetector {
  private readonly shell: Trampoline;
  private readonly requests: Descriptor;
  /** The shell's stdout, which it closes once it has started. */
  private starting: Descriptor | undefined;

  static start(): GroupSignalDetector | undefined {
    return procMatchesPids() ? unlessErrno(["EAGAIN"], () => new GroupSignalDetector()) : undefined;
  }

  private constructor() {
    const { reader, writer } = openPipe();
    const stdout = openPipe();
    const words = ["sh", "-c", SCRIPT, "hitctl-signal-witness"].map((word) => Buffer.from(word));
    const exec = execStep(SHELL, words, []);
    const steps: Step[] = [["dup3", reader.fd, 0, 0], ["dup3", stdout.writer.fd, 1, 0], ["close", 2], exec];
    this.shell = new Trampoline(steps, { awaitExec: false });
    this.requests = writer;
    this.starting = stdout.reader;
    reader.close();
    stdout.writer.close();
    process.once("exit", () => {
      if (waitFor(this.shell.pid, WNOHANG) === "running") killChild(this.shell.pid);
    });
  }

  /** Call before the command starts: a shell that is starting may discard a signal, as bash does SIGQUIT. */
  awaitReady(): void {
    const { starting } = this;
    if (!starting) return;
    this.starting = undefined;
    unlessErrno(["EINTR"], () => readSync(starting.fd, Buffer.alloc(1)));
    starting.close();
  }

  /** Whether the process `pid` has had `signal` already, as a member of the group. Asking clears the signal from the shell. */
  reached(pid: number, signal: number): boolean {
    if (!statusBit(readProc(`${this.shell.pid}/status`), "ShdPnd", signal - 1)) return false;
    unlessErrno(["EPIPE"], () => writeSync(this.requests.fd, `${signal}\n`));
    return processGroupOf(pid) === processGroupOf(0);
  }
}
