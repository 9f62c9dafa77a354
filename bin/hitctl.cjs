"use strict";
/** Runs dist/bundle.cjs, already compiled if scripts/code-cache.mjs has made a cache for this build and this Node. */
const { existsSync, readFileSync, writeSync } = require("node:fs");
const { join } = require("node:path");
const { Script } = require("node:vm");

const filename = join(__dirname, "../dist/bundle.cjs");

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

/** The bundle is ASCII. Its value is its main function, and its last line is a comment with a digest of the rest. */
const source = readFileSync(filename, "latin1");
const digest = source.slice(source.lastIndexOf(" ") + 1, -1);
// V8 itself checks only its own version and the length of the source.
const cachePath = join(filename, `../${digest}-${process.arch}-${process.versions.v8}.cache`);

function compile(cache) {
  let cachedData;
  try {
    cachedData = readFileSync(cache);
  } catch {
    // Without a cache hitctl only starts more slowly.
  }
  return new Script(source, { filename, cachedData });
}

const run = (script) => script.runInThisContext()(require, filename);

if (require.main !== module) {
  module.exports = { cachePath, compile, digest, run };
} else if (process.env.HITCTL_DEBUG) {
  // Node applies a source map to stack traces only in a file that its own loader has read.
  process.setSourceMapsEnabled(true);
  require(filename).hitctl(require, filename);
} else {
  run(compile(cachePath));
}
