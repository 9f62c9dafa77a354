import { copyFileSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { afterAll } from "vitest";
import { checkout, hitctlPath } from "../support/index.js";

const root = mkdtempSync(join(tmpdir(), "hitctl-driver-"));
afterAll(() => rmSync(root, { recursive: true }));

const [{ contents }] = buildSync({
  entryPoints: [join(checkout, "test/launch/driver.js")],
  bundle: true,
  write: false,
  platform: "node",
  external: ["koffi"],
  define: { "import.meta.url": "__filename" },
}).outputFiles;

function install(name, { koffi }) {
  const directory = join(root, name);
  mkdirSync(directory);
  copyFileSync(hitctlPath, join(directory, "hitctl"));
  writeFileSync(join(directory, "hitctl.cjs"), contents);
  if (koffi) symlinkSync(join(checkout, "node_modules"), join(directory, "node_modules"));
  return join(directory, "hitctl");
}

/** bin/hitctl in front of driver.js. */
export const driver = install("with koffi", { koffi: true });
export const driverWithoutKoffi = install("without koffi", { koffi: false });

/** The words before `--` for each of the three native ways to start a command. */
export const starters = {
  start: [driver],
  startStopped: [driver, "--stopped"],
  ptrace: [hitctlPath, "run", "--backend", "ptrace"],
};

export const lastJson = (text) => JSON.parse(text.trimEnd().split("\n").at(-1));
