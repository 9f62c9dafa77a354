import { createRequire } from "node:module";
import { expect, test } from "vitest";

const { bundle, cachePath, compile, openPack } = createRequire(import.meta.url)("../../bin/hitctl.cjs");

test("every chunk of the build compiles from its code cache, and loads only chunks that exist", () => {
  const cache = openPack(cachePath);
  for (let chunk = 0; chunk < bundle.count; chunk++) {
    expect(compile(chunk, cache.piece(chunk)).cachedDataRejected).toBe(false);
    const source = bundle.piece(chunk).toString();
    expect(source).not.toMatch(/\$load\(-|\bimport\(/);
  }
  expect(bundle.count).toBeGreaterThan(20);
});
