"use strict";
/** Runs the parts that scripts/parts.mjs makes, already compiled by scripts/code-cache.mjs or by this user's first run. */
const fs = require("node:fs");
const { dirname } = require("node:path");
const { Script } = require("node:vm");

const dist = `${dirname(__dirname)}/dist`;
const pathOf = (part) => `${dist}/${part}.cjs`;

/** Ends with an error in the form that src/output/messages.ts gives, which cannot be loaded. */
function cannotStart(message, hint) {
  const wantsJson = /(^| )--(json|format[= ]json)( |$)/.test(process.argv.slice(2).join(" ").split(" -- ")[0]);
  const document = { schema: 1, error: { code: "CANNOT_START", message, hint } };
  fs.writeSync(2, `${wantsJson ? JSON.stringify(document) : `hitctl: ${message}; ${hint} [CANNOT_START]`}\n`);
  process.exit(125);
}

if (parseInt(process.versions.node) < 20) {
  cannotStart(`${process.execPath} is Node.js ${process.versions.node}`, "hitctl needs Node.js 20 or later");
}
if (!fs.existsSync(pathOf("core"))) cannotStart("hitctl has not been built", `run npm run build in ${dirname(dist)}`);

/** Both are opened at once, so that `rest` is of this build even if it is first needed after an upgrade. */
const files = { core: fs.openSync(pathOf("core")), rest: fs.openSync(pathOf("rest")) };

/** A part is ASCII. Its value is a function, and its last line is a comment with a digest of the build. */
function read(part) {
  const source = fs.readFileSync(files[part], "latin1");
  fs.closeSync(files[part]);
  return { part, source, digest: source.slice(source.lastIndexOf(" ") + 1, -1) };
}

/** The commands that have to start most quickly have caches of their own, without the functions of the others. */
function cachePathOf({ part, digest }, command) {
  const user = command === "run" || command === "counter" ? command : "other";
  // V8 itself checks only its own version and the length of the source.
  return `${dist}/${digest}-${part}-${user}-${process.arch}-${process.versions.v8}.cache`;
}

/** Without a cache hitctl only starts more slowly, so no failure to read or write one is an error. */
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

const scriptOf = (text, cachedData) => new Script(text.source, { filename: pathOf(text.part), cachedData });

/** `otherwise` compiles a part that the installation has no cache for. */
function compile(text, cachePath = cachePathOf(text, process.argv[2]), otherwise = scriptOf) {
  // Asking first is quicker than catching the error.
  const cachedData = fs.existsSync(cachePath) && attempt(() => fs.readFileSync(cachePath));
  return cachedData ? scriptOf(text, cachedData) : otherwise(text);
}

/** A cache is code, so one that another user could have written is never loaded. */
const isPrivate = ({ uid, mode }) => uid === process.geteuid() && (mode & 0o022) === 0;

/** Root's does not depend on the environment, in which sudo may have left another user's HOME. */
function userCacheDirectory() {
  if (process.geteuid() === 0) return "/var/cache/hitctl/code";
  const { XDG_CACHE_HOME, HOME } = process.env;
  if (XDG_CACHE_HOME?.startsWith("/")) return `${XDG_CACHE_HOME}/hitctl/code`;
  return HOME?.startsWith("/") ? `${HOME}/.cache/hitctl/code` : undefined;
}

function readUserCache(path) {
  if (!isPrivate(fs.lstatSync(dirname(path)))) return undefined;
  const fd = fs.openSync(path, fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK);
  const cachedData = attempt(() => (isPrivate(fs.fstatSync(fd)) ? fs.readFileSync(fd) : undefined));
  fs.closeSync(fd);
  return cachedData;
}

const WEEK_MS = 7 * 24 * 3600 * 1000;

/** Another hitctl sees all of the file or none. Those of other builds stay for a week, as they may be in use too. */
function writeUserCache(path, script, digest) {
  const directory = dirname(path);
  // One at a time: a missing home or /var/cache is not made, and Node's recursive mkdir never returns under /proc.
  for (const each of [dirname(dirname(directory)), dirname(directory), directory]) {
    if (each !== "/var/cache") attempt(() => fs.mkdirSync(each, 0o700));
  }
  if (!isPrivate(fs.lstatSync(directory))) return;
  for (const name of fs.readdirSync(directory).filter((name) => name.includes(".cache") && !name.startsWith(digest))) {
    attempt(
      () => Date.now() - fs.statSync(`${directory}/${name}`).mtimeMs > WEEK_MS && fs.rmSync(`${directory}/${name}`),
    );
  }
  const draft = `${path}.${process.pid}`;
  const fd = fs.openSync(draft, "wx", 0o600);
  try {
    fs.writeFileSync(fd, script.createCachedData());
    fs.fsyncSync(fd);
    fs.renameSync(draft, path);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

/**
 * Where no install script has run, each command's first run leaves a cache of the functions that it called. It does so
 * as it exits, when its workload has ended and its results are written.
 */
function compileForUser(text) {
  const directory = userCacheDirectory();
  if (!directory) return scriptOf(text);
  const words = process.argv.slice(2);
  const command = /^[a-z]+$/.test(words[0] ?? "") ? words[0] : "none";
  const path = `${directory}/${text.digest}-${text.part}-${command}-${process.arch}-${process.version}.cache`;
  const script = scriptOf(
    text,
    attempt(() => readUserCache(path)),
  );
  if (script.cachedDataRejected !== false) {
    process.on("exit", (status) => {
      // Help, a usage error or a failure to start calls too few functions to make a good cache.
      const isShallow =
        status === 2 || status === 125 || /(^| )(-h|--help)( |$)/.test(words.join(" ").split(" -- ")[0]);
      if (!isShallow) attempt(() => writeUserCache(path, script, text.digest));
    });
  }
  return script;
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
  run((part) => compile(read(part), undefined, compileForUser).runInThisContext());
}
