"use strict";
/** Runs the parts that scripts/parts.mjs makes, already compiled if scripts/code-cache.mjs has run under this Node. */
const { closeSync, existsSync, openSync, readFileSync, writeSync } = require("node:fs");
const { dirname } = require("node:path");
const { Script } = require("node:vm");

const dist = `${dirname(__dirname)}/dist`;
const pathOf = (part) => `${dist}/${part}.cjs`;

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
if (!existsSync(pathOf("core"))) cannotStart("hitctl has not been built", `run npm run build in ${dirname(dist)}`);

/** Both are opened at once, so that `rest` is of this build even if it is first needed after an upgrade. */
const files = { core: openSync(pathOf("core")), rest: openSync(pathOf("rest")) };

/** A part is ASCII. Its value is a function, and its last line is a comment with a digest of the build. */
function read(part) {
  const source = readFileSync(files[part], "latin1");
  closeSync(files[part]);
  return { part, source, digest: source.slice(source.lastIndexOf(" ") + 1, -1) };
}

/** The commands that have to start most quickly have caches of their own, without the functions of the others. */
function cachePathOf({ part, digest }, command) {
  const user = command === "run" || command === "counter" ? command : "other";
  // V8 itself checks only its own version and the length of the source.
  return `${dist}/${digest}-${part}-${user}-${process.arch}-${process.versions.v8}.cache`;
}

function compile(text, cachePath = cachePathOf(text, process.argv[2])) {
  let cachedData;
  try {
    cachedData = readFileSync(cachePath);
  } catch {
    // Without a cache hitctl only starts more slowly.
  }
  return new Script(text.source, { filename: pathOf(text.part), cachedData });
}

/** Evaluates the main module. `load` gives the function of a part, when one of its modules is first imported. */
function run(load) {
  const provided = {};
  function link(id) {
    const [part, number] = id.split("#");
    if (number === undefined) return require(id);
    if (!provided[part]) provided[part] = load(part)(link, pathOf(part));
    return provided[part][number]();
  }
  link("core#0");
}

if (require.main !== module) {
  module.exports = { cachePathOf, compile, dist, read, run };
} else if (process.env.HITCTL_DEBUG) {
  // Node applies a source map to stack traces only in a file that its own loader has read.
  process.setSourceMapsEnabled(true);
  run((part) => require(pathOf(part)).hitctl);
} else {
  run((part) => compile(read(part)).runInThisContext());
}
