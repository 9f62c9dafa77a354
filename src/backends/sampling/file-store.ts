import {
  constants,
  existsSync,
  fchmodSync,
  fstatSync,
  ftruncateSync,
  openSync,
  realpathSync,
  renameSync,
  rmSync,
  writeSync,
} from "node:fs";
import { Cleanup, closingAfter } from "../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import type { ProfileStatus } from "../../counting/sampler.ts";
import { metadataPath } from "./metadata-format.ts";
import { MetadataWriter, type ProfileDescription } from "./metadata-writer.ts";
import { toAddress } from "../../symbols/addresses/function-table.ts";
import type { Mapping } from "../../symbols/addresses/mapped-file.ts";
import { Descriptor } from "../../sys/descriptor.ts";
import { lockFile } from "../../sys/portable.ts";
import type { ProcessChange, Stack } from "./source.ts";
import { sampleAt, type SampleStore } from "./store.ts";

const { O_WRONLY, O_CREAT, O_NONBLOCK, O_NOCTTY } = constants;

/** The holder's umask is not that of the user's shell. Some file systems have no modes. */
function setMode(fd: number, mode: number): void {
  unlessErrno(["EPERM", "ENOTSUP"], () => fchmodSync(fd, mode));
}

/** Runs `action`, and words its failure as one to write `path`. */
function writing<T>(path: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw explainFailure(error, `write ${path}`);
  }
}

/**
 * Writes the sample file and the metadata beside it. Until `commit` an earlier profile is untouched, and after a failed
 * write the file ends with a whole record.
 */
export class FileStore implements SampleStore {
  readonly dropped = { samples: 0n, batches: 0n };
  private readonly descriptors = new Cleanup();
  private readonly undo = new Cleanup();
  private readonly stagedMetadata: string;
  private readonly fd: number;
  /** Undefined when the samples go to a device such as /dev/null. */
  private readonly metadata: MetadataWriter | undefined;
  private readonly pending: Buffer[] = [];
  private written = 0;
  private broken = false;

  constructor(
    private readonly path: string,
    mode: number,
    private readonly description: ProfileDescription,
  ) {
    this.stagedMetadata = `${metadataPath(path)}.${process.pid}`;
    try {
      this.fd = this.openSamples(mode);
      if (fstatSync(this.fd).isFile()) this.metadata = writing(metadataPath(path), () => this.openMetadata());
    } catch (error) {
      this.abandon();
      throw explainFailure(error, `write ${this.path}`);
    }
  }

  commit(): void {
    if (!this.metadata) return;
    const path = metadataPath(this.path);
    writing(path, () => renameSync(this.stagedMetadata, path));
    ftruncateSync(this.fd, 0);
    this.undo.move();
  }

  abandon(): void {
    this.undo.close();
    this.descriptors.close();
  }

  add(records: Buffer, stacks?: readonly Stack[]): void {
    this.pending.push(records);
    if (!this.metadata || this.broken) return;
    const { recordSize } = this.description;
    for (let i = 0; i * recordSize < records.length; i++) {
      const { pid, pc, kernel } = sampleAt(records, i * recordSize, recordSize);
      this.metadata.sample(pid, toAddress(pc), kernel, stacks?.[i]);
    }
  }

  note(change: ProcessChange): void {
    if (!this.broken) this.metadata?.note(change);
  }

  expect(mapping: Mapping): void {
    if (!this.broken) this.metadata?.code.expect(mapping);
  }

  flush(): void {
    const batch = Buffer.concat(this.pending.splice(0));
    const { recordSize } = this.description;
    let done = 0;
    try {
      if (this.broken) return;
      this.metadata?.flush();
      while (done < batch.length) done += writeSync(this.fd, batch, done);
    } catch (error) {
      this.broken = true;
      done -= done % recordSize;
      if (this.metadata) unlessErrno(["ENOSPC", "EIO", "EROFS"], () => ftruncateSync(this.fd, this.written + done));
      throw explainFailure(error, `write ${this.path}`);
    } finally {
      this.written += done;
      this.dropped.samples += BigInt((batch.length - done) / recordSize);
      if (done < batch.length) this.dropped.batches++;
    }
  }

  finish(status: ProfileStatus): void {
    closingAfter(this.descriptors, () => writing(metadataPath(this.path), () => this.metadata?.finish(status)));
  }

  private openSamples(mode: number): number {
    const { path } = this;
    const existed = existsSync(path);
    // Without O_NONBLOCK, opening a FIFO would wait for its reader.
    const opened = unlessErrno(["ENXIO"], () => openSync(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY, mode));
    const file = opened === undefined ? undefined : fstatSync(this.descriptors.own(new Descriptor(opened)).fd);
    if (opened === undefined || !(file?.isFile() || file?.isCharacterDevice())) {
      throw new HitctlError("IO_ERROR", `cannot write samples to ${path}: it is no regular file`, {
        hint: "name a file with -o",
      });
    }
    if (file.isFile() && !lockFile(opened, false)) {
      throw new HitctlError("IN_USE", `another profile is being written to ${path}`, {
        hint: "name another file with -o, or end that profile",
      });
    }
    if (existed) return opened;
    this.undo.defer(() => rmSync(realpathSync(path)));
    setMode(opened, mode);
    return opened;
  }

  /** The metadata gets the mode of the sample file. Writing its header now finds a full disk before anything is replaced. */
  private openMetadata(): MetadataWriter {
    const mode = fstatSync(this.fd).mode & 0o666;
    rmSync(this.stagedMetadata, { force: true });
    const { fd } = this.descriptors.own(new Descriptor(openSync(this.stagedMetadata, "wx", mode)));
    this.undo.defer(() => rmSync(this.stagedMetadata, { force: true }));
    setMode(fd, mode);
    const metadata = new MetadataWriter(fd, this.description);
    this.descriptors.own(metadata.code);
    metadata.flush();
    return metadata;
  }
}
