/**
 * `npm install -g GIT_URL` prepares a temporary clone with an inner npm, which inherits --global and so leaves a link
 * to that clone in place of the package's folder and the dependencies already unpacked there. The clone is then deleted,
 * and the package with it. This runs when the outer npm packs the clone, and puts folder and dependencies back.
 */
import { cpSync, existsSync, lstatSync, mkdirSync, readFileSync, realpathSync, unlinkSync } from "node:fs";
import { basename, join } from "node:path";

const { npm_config_global: isGlobal, npm_config_global_prefix: prefix, _PACOTE_NO_PREPARE_: isInner } = process.env;

if (isGlobal === "true" && prefix && !isInner && basename(process.cwd()).startsWith("git-clone")) {
  const destination = join(prefix, "lib/node_modules/hitctl");
  const isLink = lstatSync(destination, { throwIfNoEntry: false })?.isSymbolicLink();
  if (isLink && realpathSync(destination) === process.cwd()) {
    unlinkSync(destination);
    mkdirSync(destination);
    const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
    for (const [path, { dev }] of Object.entries(packages)) {
      if (path && !dev && existsSync(path)) cpSync(path, join(destination, path), { recursive: true });
    }
  }
}
