/** Files that readers must see whole, old or new: a baseline, a text file for node_exporter. */
import * as fs from "node:fs";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { explainFailure } from "../common/failure.ts";
import { checkOutputName, namesDescriptor, standardDescriptor } from "./report-file.ts";
import { Sink } from "./sink.ts";

/** The file that a write to `path` reaches, even if it does not exist yet. Links stay links. */
function finalPath(path: string): string {
  // Node's own realpath and join drop `link/..` without following the link.
  const real = unlessErrno(["ENOENT"], () => fs.realpathSync.native(path));
  if (real !== undefined) return real;
  const directory = fs.realpathSync.native(dirname(path));
  const link = unlessErrno(["ENOENT", "EINVAL"], () => fs.readlinkSync(path));
  return link === undefined
    ? join(directory, basename(path))
    : finalPath(isAbsolute(link) ? link : `${directory}/${link}`);
}

/** Equal for two paths that reach one file. Undefined for what many may write to, such as /dev/null. */
export function fileIdentity(path: string): string | undefined {
  try {
    const stats = fs.statSync(path, { bigint: true, throwIfNoEntry: false });
    if (!stats) return finalPath(path);
    return stats.isFile() ? `${stats.dev}:${stats.ino}` : undefined;
  } catch {
    return resolve(path);
  }
}

/** A device or pipe cannot be replaced, and /dev/stdout means the open file even when that is a plain one. */
const isStream = (path: string, stats: fs.Stats | undefined): boolean =>
  stats !== undefined && (!stats.isFile() || namesDescriptor(path));

/** Fails now, and touches nothing, where `replaceFile` would fail for its path. */
export function checkReplaceable(path: string): void {
  checkOutputName(path);
  if (standardDescriptor(path) !== undefined) return;
  try {
    const stats = fs.statSync(path, { throwIfNoEntry: false });
    if (stats?.isDirectory() || path.endsWith("/")) {
      throw new HitctlError("IO_ERROR", `cannot write to ${path}: it is a directory`, { hint: "name a file" });
    }
    if (stats) fs.accessSync(path, fs.constants.W_OK);
    if (!isStream(path, stats)) fs.accessSync(dirname(finalPath(path)), fs.constants.W_OK | fs.constants.X_OK);
  } catch (error) {
    throw explainFailure(error, `write to ${path}`);
  }
}

async function withFile(path: string, flags: string, use: (fd: number) => void | Promise<void>): Promise<void> {
  const fd = fs.openSync(path, flags);
  try {
    await use(fd);
  } finally {
    fs.closeSync(fd);
  }
}

/** Replaces the file in one step with what `fill` writes, keeping its mode and owner. If it fails, the old one stays. */
export async function replaceFile(path: string, fill: (sink: Sink) => void | Promise<void>): Promise<void> {
  checkReplaceable(path);
  const standard = standardDescriptor(path);
  if (standard !== undefined) return fill(new Sink(standard, path));
  try {
    const old = fs.statSync(path, { throwIfNoEntry: false });
    if (isStream(path, old)) return await withFile(path, "a", (fd) => fill(new Sink(fd, path)));
    const target = finalPath(path);
    // node_exporter reads every name that ends in .prom.
    const staged = join(dirname(target), `.hitctl-${process.pid}-${Math.random().toString(36).slice(2)}.tmp`);
    try {
      await withFile(staged, "wx", async (fd) => {
        if (old) unlessErrno(["EPERM", "EINVAL"], () => fs.fchownSync(fd, old.uid, old.gid));
        if (old) fs.fchmodSync(fd, old.mode & 0o777);
        await fill(new Sink(fd, path));
        fs.fsyncSync(fd);
      });
      fs.renameSync(staged, target);
    } finally {
      fs.rmSync(staged, { force: true });
    }
  } catch (error) {
    throw explainFailure(error, `write to ${path}`);
  }
}
