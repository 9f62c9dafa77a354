/** Builds the packages that carry their own Node.js, from a checkout that has been built, and prints their paths. */
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Command, Option } from "commander";
import { architectures } from "./architectures.mjs";
import { checkout } from "./checkout.mjs";
import { buildDeb } from "./deb.mjs";
import { nodeFor } from "./node.mjs";
import { buildTarball } from "./tarball.mjs";
import { layOut } from "./tree.mjs";

/** The .deb comes last, since it uses up the tree. */
const builders = { tarball: buildTarball, deb: buildDeb };

const someOf = (flags, description, table) =>
  new Option(flags, description).choices(Object.keys(table)).default(Object.keys(table));

const program = new Command("npm run package --")
  .addOption(someOf("--arch <names...>", "the architectures", architectures))
  .addOption(someOf("--format <names...>", "the formats", builders))
  .option("--output <directory>", "where they go", join(checkout, "build/packages"))
  .option("--node <archives...>", "releases of Node.js to carry, such as node-v24.0.0-linux-x64.tar.xz")
  .option("--no-compression", "quicker, and far larger");
const { arch, format, output, node: archives, compression } = program.parse().opts();

function build({ architecture, node }) {
  const scratch = mkdtempSync(join(tmpdir(), "hitctl-package-"));
  try {
    const prefix = join(scratch, "prefix");
    const options = { architecture, node, directory: resolve(output), compresses: compression };
    layOut(prefix, architecture, node);
    for (const [name, builder] of Object.entries(builders))
      if (format.includes(name)) console.log(builder(prefix, options));
  } finally {
    rmSync(scratch, { recursive: true });
  }
}

try {
  process.umask(0o022);
  mkdirSync(output, { recursive: true });
  arch.map((architecture) => ({ architecture, node: nodeFor(architecture, archives) })).forEach(build);
} catch (error) {
  const isMissing = error.code === "ENOENT" && error.syscall.startsWith("spawn");
  program.error(
    `error: ${isMissing ? `this needs ${error.path}; install it, or pick another --format` : error.message}`,
  );
}
