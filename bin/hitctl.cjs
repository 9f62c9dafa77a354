"use strict";
/**
 * Runs dist/main.cjs, which scripts/link.mjs packs. Only the chunks that a command imports are read, and they come
 * compiled if scripts/code-cache.mjs has made a cache for this build and this Node.
 */
const { existsSync, openSync, readSync, writeSync } = require("node:fs");
const { join } = require("node:path");
const { Script } = require("node:vm");

const MAX_INDEX_BYTES = 4096;
const filename = join(__dirname, "../dist/main.cjs");

/** A file of pieces after a line of `// DIGEST LENGTH...`. It stays open, so an upgrade cannot harm a running holder. */
function openPack(path) {
  const fd = openSync(path, "r");
  let bytes = Buffer.allocUnsafeSlow(65_536);
  /** The result is good until the next read. */
  const read = (start, length) => {
    if (length > bytes.length) bytes = Buffer.allocUnsafeSlow(length * 2);
    return bytes.subarray(0, readSync(fd, bytes, 0, length, start));
  };
  const [index] = read(0, MAX_INDEX_BYTES).toString("latin1").split("\n", 1);
  const [, digest, ...lengths] = index.split(" ");
  const starts = [index.length + 1];
  for (const length of lengths) starts.push(starts.at(-1) + Number(length));
  return { digest, count: lengths.length, piece: (i) => read(starts[i], starts[i + 1] - starts[i]) };
}

/** Ends with an error in the form that src/output/messages.ts gives, which cannot be loaded. */
function cannotStart(message, hint) {
  const wantsJson = /(^| )--(json|format[= ]json)( |$)/.test(process.argv.slice(2).join(" ").split(" -- ")[0]);
  const document = { schema: 1, error: { code: "CANNOT_START", message, hint } };
  writeSync(2, `${wantsJson ? JSON.stringify(document) : `hitctl: ${message}; ${hint} [CANNOT_START]`}\n`);
  process.exit(125);
}

if (parseInt(process.versions.node) < 20) {
  cannotStart(`${process.execPath} is Node.js ${process.versions.node}`, "hitctl needs Node.js 20 or later");
}
if (!existsSync(filename)) cannotStart("hitctl has not been built", `run npm run build in ${join(__dirname, "..")}`);

const bundle = openPack(filename);
// V8 itself checks only its own version and the length of the source.
const cachePath = join(filename, `../${bundle.digest}-${process.arch}-${process.versions.v8}.cache`);
const compile = (chunk, cachedData) =>
  new Script(bundle.piece(chunk).toString("latin1"), { filename: `${filename}#${chunk}`, cachedData });

function main() {
  let cache;
  try {
    cache = openPack(cachePath);
  } catch {
    // It only starts more slowly.
  }
  const loaded = [];
  const load = (chunk) =>
    (loaded[chunk] ??= compile(chunk, cache?.piece(chunk)).runInThisContext()(require, load, filename) ?? {});
  load(0);
}

if (require.main === module) main();
else module.exports = { bundle, cachePath, compile, openPack };
