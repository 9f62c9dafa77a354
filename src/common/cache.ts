/** Keeps the result of slow work in a file. It only saves time, so whatever is wrong with it, the work is done again. */
import { readFileSync, renameSync, writeFileSync } from "node:fs";

function withoutFailing<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** What `compute` gave when `validFor` was the same. Undefined is not kept, and nothing is without a directory. */
export function cached<T>(directory: (() => string) | undefined, name: string, validFor: string, compute: () => T): T {
  const path = directory && withoutFailing(() => `${directory()}/${name}.cache`);
  if (path === undefined) return compute();
  const kept = withoutFailing(() => JSON.parse(readFileSync(path, "utf8")) as { validFor: string; value?: T } | null);
  if (kept?.validFor === validFor && kept.value !== undefined) return kept.value;
  const value = compute();
  if (value === undefined) return value;
  withoutFailing(() => {
    writeFileSync(`${path}.${process.pid}`, JSON.stringify({ validFor, value }), { mode: 0o600 });
    renameSync(`${path}.${process.pid}`, path);
  });
  return value;
}
