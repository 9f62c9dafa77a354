import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { errnoOf, HitctlError, unlessErrno } from "../../common/errors.ts";
import type { ProfileStatus } from "../../counting/sampler.ts";

const FORMAT = 1;

const tagBigints = (_key: string, value: unknown): unknown =>
  typeof value === "bigint" ? { bigint: String(value) } : value;

const untagBigints = (_key: string, value: unknown): unknown =>
  typeof value === "object" && value !== null && "bigint" in value ? BigInt(String(value.bigint)) : value;

/** The last profile's status: as it began, and then its final figures, for `stat` to give once the holder has gone. */
export class SavedStatus {
  private readonly path: string;
  private readonly staged: string;

  constructor(directory: string) {
    this.path = join(directory, "profile.json");
    this.staged = `${this.path}.new`;
  }

  read(): ProfileStatus | null {
    const text = unlessErrno(["ENOENT"], () => readFileSync(this.path, "utf8"));
    if (text === undefined) return null;
    const hint = "hitctl tprof start replaces it";
    let stored: { format?: number; status?: ProfileStatus } | null = null;
    try {
      stored = JSON.parse(text, untagBigints) as { format?: number; status?: ProfileStatus } | null;
    } catch {
      // Reported below, like any other content that is no status.
    }
    if (stored?.format === FORMAT && stored.status?.statistics) return stored.status;
    if ((stored?.format ?? 0) > FORMAT) throw new HitctlError("NEWER_FORMAT", `${this.path} is too new`, { hint });
    throw new HitctlError("STATE_DAMAGED", `${this.path} is damaged`, { hint });
  }

  /** Runs `action` only if `status` can be saved, and saves it only if `action` succeeds. */
  async replaceIfDone(status: ProfileStatus, action: () => Promise<void>): Promise<void> {
    try {
      this.stage(status);
      await action();
      renameSync(this.staged, this.path);
    } finally {
      rmSync(this.staged, { force: true });
    }
  }

  /** False if the status cannot be saved, as on a full disk. */
  tryWrite(status: ProfileStatus): boolean {
    try {
      this.stage(status);
      renameSync(this.staged, this.path);
      return true;
    } catch (error) {
      if (errnoOf(error) === undefined) throw error;
      return false;
    }
  }

  private stage(status: ProfileStatus): void {
    writeFileSync(this.staged, `${JSON.stringify({ format: FORMAT, status }, tagBigints)}\n`, { mode: 0o600 });
  }
}
