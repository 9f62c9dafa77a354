import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest, nodePath } from "../support/index.js";

// Neither Debian nor npm has a Node for musl, so a small program stands in as `process.execPath`, and hitctl is stopped
// at the first addon that it opens.
const SPY = `process.execPath = require("node:path").resolve(process.env.PROGRAM);
  process.dlopen = (_, path) => process.exit(require("node:fs").writeSync(1, path) && 0);`;

cliTest("koffi's addon is chosen by Node's C library", { programs: ["cc", "musl-gcc"] }, async (box) => {
  const build = "echo 'int main(void) {}' >a.c && cc a.c -o glibc && musl-gcc a.c -o musl";
  expect(await box.sh(build)).toMatchObject({ status: 0 });
  writeFileSync(box.path("spy.cjs"), SPY);
  const words = ["--require", "./spy.cjs", join(checkout, "bin/hitctl.cjs"), "run", "--", "true"];
  const firstAddon = async (PROGRAM) => (await box.spawn(nodePath, words, { env: { PROGRAM } }).done).stdout;
  expect(await firstAddon("musl")).toMatch(/\/musl_\w+\/koffi\.node$/);
  expect(await firstAddon("glibc")).toMatch(/\/linux_\w+\/koffi\.node$/);
});
