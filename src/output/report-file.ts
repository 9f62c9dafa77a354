import { constants, fstatSync, ftruncateSync, openSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { explainFailure } from "../common/failure.ts";
import { Sink } from "./sink.ts";

const { O_APPEND, O_CREAT, O_EXCL, O_NOCTTY, O_WRONLY } = constants;

/** `--junit -- make` would otherwise make a file called `--`. */
export function checkOutputName(path: string): void {
  if (!path.startsWith("-")) return;
  throw new HitctlError("USAGE", `a file name is missing before '${path}'`, {
    hint: `write /dev/stdout for the standard output, or ./${path} for a file of that name`,
  });
}

/** Such a path means a file that is open already, and what it holds must stay. */
export const namesDescriptor = (path: string): boolean =>
  /^\/dev\/(?:std|fd\/)|^\/proc\/[^/]+\/fd\//.test(resolve(path));

/** Opened anew, stdout or stderr would get an offset of its own, and a socket or another user's pipe would not open. */
export function standardDescriptor(path: string): number | undefined {
  const [, name] = /^\/(?:dev|proc\/self)\/(stdout|stderr|fd\/[12])$/.exec(resolve(path)) ?? [];
  return name === undefined ? undefined : name === "stdout" || name === "fd/1" ? 1 : 2;
}

/** A file that is opened before the work, so that a bad path fails early, but is not changed until there is a report. */
export class ReportFile {
  private readonly fd: number;
  private isNew = false;
  private sink: Sink | undefined;

  constructor(private readonly path: string) {
    checkOutputName(path);
    try {
      this.fd = standardDescriptor(path) ?? this.open();
    } catch (error) {
      throw explainFailure(error, `write to ${path}`);
    }
  }

  private open(): number {
    if (namesDescriptor(this.path)) return openSync(this.path, O_WRONLY | O_APPEND | O_NOCTTY);
    const made = unlessErrno(["EEXIST"], () => openSync(this.path, O_WRONLY | O_CREAT | O_EXCL));
    this.isNew = made !== undefined;
    return made ?? openSync(this.path, O_WRONLY | O_CREAT | O_NOCTTY);
  }

  /** The first call empties the file. */
  begin(): Sink {
    if (this.sink) return this.sink;
    if (!namesDescriptor(this.path) && fstatSync(this.fd).isFile()) ftruncateSync(this.fd);
    return (this.sink = new Sink(this.fd, this.path));
  }

  /** Removes the file if it was made for a report that never came. */
  close(): void {
    if (this.isNew && !this.sink) rmSync(this.path, { force: true });
  }
}
