import { ftruncateSync, mkdirSync, openSync, readdirSync, rmdirSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { HitctlError, unlessErrno } from "../../../../common/errors.ts";
import { explainFailure } from "../../../../common/failure.ts";
import { Descriptor } from "../../../../sys/descriptor.ts";

/** A file of CTF packets. It never keeps part of one, since readers then refuse the whole trace. */
export class PacketFile extends Descriptor {
  size = 0;

  constructor(readonly path: string) {
    super(openSync(path, "wx", 0o600));
  }

  append(packet: Buffer): void {
    try {
      for (let done = 0; done < packet.length;) {
        done += writeSync(this.fd, packet, done, packet.length - done, this.size + done);
      }
    } catch (error) {
      ftruncateSync(this.fd, this.size);
      throw explainFailure(error, `write ${this.path}`);
    }
    this.size += packet.length;
  }
}

/** Throws unless a trace may be written at `path`. True if the directory is there already. */
export function checkOutputDirectory(path: string): boolean {
  let entries: string[] | undefined;
  try {
    entries = unlessErrno(["ENOENT"], () => readdirSync(path));
  } catch (error) {
    throw explainFailure(error, `use ${path} as the output directory`);
  }
  if (entries?.length) {
    throw new HitctlError("IN_USE", `the output directory ${path} is not empty`, {
      hint: "name a new or empty directory with -o",
    });
  }
  return entries !== undefined;
}

/** The directory of one trace. It is private, since a trace shows what other users' processes do. */
export class TraceDirectory {
  private readonly files: PacketFile[] = [];
  private readonly isNew: boolean;

  constructor(readonly path: string) {
    this.isNew = !checkOutputDirectory(path);
    try {
      if (this.isNew) mkdirSync(path, { mode: 0o700 });
    } catch (error) {
      throw explainFailure(error, `make the directory ${path}`);
    }
  }

  get size(): number {
    return this.files.reduce((sum, file) => sum + file.size, 0);
  }

  create(name: string): PacketFile {
    const file = new PacketFile(join(this.path, name));
    this.files.push(file);
    return file;
  }

  /** Undoes a recording that never started, so that the same command can be tried again. */
  discard(): void {
    for (const file of this.files) rmSync(file.path, { force: true });
    if (this.isNew) unlessErrno(["ENOENT", "ENOTEMPTY"], () => rmdirSync(this.path));
  }

  close(): void {
    for (const file of this.files) file.close();
  }
}
