/** Lays out a prefix: the .deb has it as /usr, and the tarball works in /usr/local or wherever it is unpacked. */
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { architectures } from "./architectures.mjs";
import { checkout, locked, manifestIn, output, put } from "./checkout.mjs";
import { unpack } from "./download.mjs";

/** Not in a bin directory that could be on PATH. */
const NODE = "node/bin/node";

const completions = {
  bash: "share/bash-completion/completions/hitctl",
  zsh: "share/zsh/site-functions/_hitctl",
  fish: "share/fish/vendor_completions.d/hitctl.fish",
};

/** The dependencies that are the same on every architecture. */
const dependencies = Object.keys(locked).filter((path) => path && !locked[path].dev && !locked[path].cpu);

/** Where a file of the npm package goes. The manual is written afresh, and the addon in `native` is for NetBSD. */
function placesOf(path) {
  if (/^(man|native)\/|^LICENSE$/.test(path)) return [];
  if (/^(bin|dist|scripts)\/|^package\.json$/.test(path)) return [`lib/hitctl/${path}`];
  const isUnit = /^systemd\/[^/]+\.(service|socket|timer|path|target)$/.test(path);
  return [`share/doc/hitctl/${path}`, ...(isUnit ? [`lib/systemd/system/${basename(path)}`] : [])];
}

function addOwnFiles(prefix) {
  const [{ files }] = Object.values(JSON.parse(output("npm", "pack", "--dry-run", "--json", "--ignore-scripts")));
  for (const { path } of files) for (const place of placesOf(path)) cpSync(join(checkout, path), join(prefix, place));
  mkdirSync(join(prefix, "bin"));
  symlinkSync("../lib/hitctl/bin/hitctl", join(prefix, "bin/hitctl"));
}

function addManual(prefix) {
  for (const section of ["1", "7"]) {
    const directory = join(prefix, `share/man/man${section}`);
    output(process.execPath, "scripts/man/write.mjs", section, directory);
    output("gzip", "-9nr", directory);
  }
  for (const [shell, path] of Object.entries(completions)) {
    put(join(prefix, path), output(process.execPath, "bin/hitctl.cjs", "completion", shell));
  }
}

function addDependencies(home) {
  for (const path of dependencies) {
    const { version } = manifestIn(join(checkout, path));
    if (version !== locked[path].version) throw new Error(`${path} is not as package-lock.json says; run npm ci`);
    // Koffi's sources and whatever its install script compiled are of no use beside the prebuilt addon.
    const filter = (file) => !/\.(map|d\.[cm]?ts)$|\/koffi\/(build|doc|lib|vendor)$/.test(file);
    cpSync(join(checkout, path), join(home, path), { recursive: true, dereference: true, filter });
  }
  // npm's downloads have no reliable modes, and none of these files is run.
  output("chmod", "-R", "a-x,a+X", join(home, "node_modules"));
}

function addAddon(home, { cpu }) {
  const name = `@koromix/koffi-linux-${cpu}`;
  const [directory, addon] = [join(home, "node_modules", name), `linux_${cpu}/koffi.node`];
  unpack({ name, ...locked[`node_modules/${name}`] }, ["package.json", "index.js", addon], directory);
}

function tellLauncher(home, { loader }) {
  const launcher = readFileSync(join(home, "bin/hitctl"), "utf8")
    .replace(/^hitctl_own_node=$/m, `$&../${NODE}`)
    .replace(/^hitctl_own_loader=$/m, `$&${loader}`);
  put(join(home, "bin/hitctl"), launcher);
}

/** A package without a licence file names its licence and author in package.json. */
function licenceOf(directory) {
  const { name, version, license, author } = manifestIn(directory);
  const files = readdirSync(directory).filter((file) => /^licen[cs]e/i.test(file));
  const texts = files.map((file) => readFileSync(join(directory, file), "utf8"));
  return [`${name} ${version}`, texts.join("\n") || `By ${author?.name ?? author}, under the ${license} licence.\n`];
}

function addLicences(prefix, home, nodeVersion) {
  const page = readFileSync(join(home, "dist/flame-graph.html"), "utf8");
  const licences = [
    licenceOf(checkout),
    [`Node.js ${nodeVersion}`, readFileSync(join(home, "node/LICENSE"), "utf8")],
    ...dependencies.map((path) => licenceOf(join(home, path))),
    ["dist/flame-graph.html", /<!-- (This page includes.*?)-->/s.exec(page)[1]],
  ];
  put(
    join(prefix, "share/doc/hitctl/copyright"),
    licences.map(([title, text]) => `=== ${title} ===\n\n${text}`).join("\n"),
  );
}

export function layOut(prefix, architecture, node) {
  const home = join(prefix, "lib/hitctl");
  node.unpackInto(join(home, "node"));
  addAddon(home, architectures[architecture]);
  addOwnFiles(prefix);
  tellLauncher(home, architectures[architecture]);
  addManual(prefix);
  addDependencies(home);
  addLicences(prefix, home, node.version);
  // Whatever the umask of the checkout was.
  output("chmod", "-R", "u+w,go-w,a+rX,a-s", prefix);
}
