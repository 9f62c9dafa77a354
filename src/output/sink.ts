/** Output goes straight to descriptors: process.stdout is slow to load, and reports a failed write too late. */
import { fstatSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import type * as Tty from "node:tty";
import { errnoOf, HitctlError } from "../model/errors.ts";
import { explainFailure } from "../model/failure.ts";

const CHUNK_CHARACTERS = 65_536;

/** Thrown when the reader of a pipe has gone, which is no fault to report. */
export const isBrokenPipe = (error: unknown): boolean =>
  errnoOf(error instanceof HitctlError ? error.cause : error) === "EPIPE";

const LINUX_MEMORY_MAJOR = 1;
const LINUX_PTY_MAJOR = 136;

/** node:tty is slow to load, so the usual cases are settled without it: files, pipes, /dev/null and /dev/pts. */
function isTerminal(fd: number): boolean {
  const stats = fstatSync(fd);
  const major = process.platform === "linux" ? (stats.rdev >> 8) & 0xfff : undefined;
  if (!stats.isCharacterDevice() || major === LINUX_MEMORY_MAJOR) return false;
  return major === LINUX_PTY_MAJOR || (createRequire(import.meta.url)("node:tty") as typeof Tty).isatty(fd);
}

export class Sink {
  private terminal: boolean | undefined;

  constructor(
    readonly fd: number,
    readonly name: string,
  ) {}

  get isTerminal(): boolean {
    return (this.terminal ??= isTerminal(this.fd));
  }

  get wantsColor(): boolean {
    return this.isTerminal && !process.env.NO_COLOR && process.env.TERM !== "dumb";
  }

  /** Returns when all of it is written. */
  write(text: string): void {
    const bytes = Buffer.from(text);
    for (let at = 0; at < bytes.length;) {
      try {
        at += writeSync(this.fd, bytes, at);
      } catch (error) {
        if (errnoOf(error) !== "EAGAIN") throw explainFailure(error, `write to ${this.name}`);
        // Another process left the descriptor non-blocking.
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
      }
    }
  }

  writeAll(pieces: Iterable<string>): void {
    let chunk = "";
    for (const piece of pieces) {
      chunk += piece;
      if (chunk.length < CHUNK_CHARACTERS) continue;
      this.write(chunk);
      chunk = "";
    }
    this.write(chunk);
  }
}

export const stdout = new Sink(1, "stdout");
export const stderr = new Sink(2, "stderr");
