/** Output goes straight to descriptors: process.stdout is slow to load, and reports a failed write too late. */
import { fstatSync, write, writeSync } from "node:fs";
import { createRequire } from "node:module";
import type * as Tty from "node:tty";
import { errnoOf, HitctlError } from "../common/errors.ts";
import { explainFailure } from "../common/failure.ts";
import { whileWriting } from "../common/pending-write.ts";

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

export function* chunksOf(pieces: Iterable<string>): Iterable<string> {
  let chunk = "";
  for (const piece of pieces) {
    chunk += piece;
    if (chunk.length < CHUNK_CHARACTERS) continue;
    yield chunk;
    chunk = "";
  }
  yield chunk;
}

/** Writes in another thread. Resolves with how many bytes went, which is 0 if a non-blocking descriptor was full. */
const writeAside = (fd: number, bytes: Buffer): Promise<number> =>
  new Promise((resolve, reject) =>
    write(fd, bytes, (error, written) => {
      if (error?.code === "EAGAIN") setTimeout(resolve, 1, 0);
      else if (error) reject(error);
      else resolve(written);
    }),
  );

export class Sink {
  private terminal: boolean | undefined;

  constructor(
    readonly fd: number,
    readonly name: string,
  ) {}

  get isTerminal(): boolean {
    return (this.terminal ??= isTerminal(this.fd));
  }

  /** Whether this is a terminal that understands colours and cursor movement. */
  get takesEscapes(): boolean {
    return this.isTerminal && process.env.TERM !== "dumb";
  }

  /** Returns when all of it is written. */
  write(text: string | Buffer): void {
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
    for (const chunk of chunksOf(pieces)) this.write(chunk);
  }

  /** Like `writeAll`, but signal listeners still run while a reader stalls, so that they can end the process. */
  async send(pieces: Iterable<string>): Promise<void> {
    if (process.listenerCount("SIGTERM") === 0 || fstatSync(this.fd).isFile()) return this.writeAll(pieces);
    for (const chunk of chunksOf(pieces)) {
      for (let rest = Buffer.from(chunk); rest.length > 0;) {
        const written = await whileWriting(writeAside(this.fd, rest)).catch((error: unknown) => {
          throw explainFailure(error, `write to ${this.name}`);
        });
        rest = rest.subarray(written);
      }
    }
  }
}

export const stdout = new Sink(1, "stdout");
export const stderr = new Sink(2, "stderr");
