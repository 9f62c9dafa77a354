/** Keeps the result of slow work in a file. It only saves time, so whatever is wrong with it, the work is done again. */
import { readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";

/** The state directory is often in memory. */
const MAX_BYTES_OF_A_KIND = 64 * 1024 ** 2;
/** What even a tiny file counts as, so that there are never many. */
const LEAST_FILE_BYTES = 64 * 1024;

export function withoutFailing<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

function keep(path: string, content: string | Buffer): void {
  const staged = `${path}.${process.pid}`;
  withoutFailing(() => {
    writeFileSync(staged, content, { mode: 0o600 });
    renameSync(staged, path);
  });
  withoutFailing(() => rmSync(staged, { force: true }));
}

/** What `compute` gave when `validFor` was the same. Undefined is not kept, and nothing is without a directory. */
export function cached<T>(directory: (() => string) | undefined, name: string, validFor: string, compute: () => T): T {
  const path = directory && withoutFailing(() => `${directory()}/${name}.cache`);
  if (path === undefined) return compute();
  const kept = withoutFailing(() => JSON.parse(readFileSync(path, "utf8")) as { validFor: string; value?: T } | null);
  if (kept?.validFor === validFor && kept.value !== undefined) return kept.value;
  const value = compute();
  if (value === undefined) return value;
  keep(path, JSON.stringify({ validFor, value }));
  return value;
}

/** Bytes are kept under a name that says what they are valid for. */
export const keptBytes = (directory: () => string, kind: string, name: string): Buffer | undefined =>
  withoutFailing(() => readFileSync(`${directory()}/${kind}-${name}.cache`));

/** The oldest of a `kind` give way to new ones. */
export function keepBytes(directory: () => string, kind: string, name: string, bytes: Buffer): void {
  withoutFailing(() => {
    const home = directory();
    const paths = readdirSync(home).flatMap((other) => (other.startsWith(`${kind}-`) ? `${home}/${other}` : []));
    const newestFirst = paths.map((other) => ({ other, ...statSync(other) })).sort((a, b) => b.mtimeMs - a.mtimeMs);
    let room = MAX_BYTES_OF_A_KIND - bytes.length;
    if (room < 0) return;
    for (const { other, size } of newestFirst) if ((room -= Math.max(size, LEAST_FILE_BYTES)) < 0) rmSync(other);
    keep(`${home}/${kind}-${name}.cache`, bytes);
  });
}

/** Like `cached`, for bytes. */
export function cachedBytes(directory: () => string, kind: string, name: string, compute: () => Buffer): Buffer {
  const kept = keptBytes(directory, kind, name);
  if (kept) return kept;
  const bytes = compute();
  keepBytes(directory, kind, name, bytes);
  return bytes;
}
