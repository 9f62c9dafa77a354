import { cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest } from "../support/index.js";

const loader = join(checkout, "bin/hitctl.cjs");

// In a process of its own, since V8 checks that its flags are those that the cache was made under.
cliTest("V8 accepts the build's code caches", async (box) => {
  const script = `const { compile, read } = require(process.argv[1]);
    ["core", "rest"].map((part) => compile(read(part)).cachedDataRejected).join()`;
  for (const command of ["run", "counter", "stat"]) {
    expect((await box.spawn(process.execPath, ["-p", script, loader, command]).done).stdout).toBe("false,false\n");
  }
});

function copyOfBuild(box) {
  for (const name of ["bin", "dist"]) cpSync(join(checkout, name), box.path(`copy/${name}`), { recursive: true });
  symlinkSync(join(checkout, "node_modules"), box.path("copy/node_modules"));
  return box.path("copy");
}

cliTest("a run reports though its build is removed meanwhile", async (box) => {
  const copy = copyOfBuild(box);
  const finished = await box.sh(`${copy}/bin/hitctl run -e syscall:exit_group --format csv -- rm -r ${copy}/dist`);
  expect(finished).toMatchObject({ status: 0, stdout: expect.stringContaining("syscall:exit_group,1") });
});

cliTest("HITCTL_DEBUG shows a stack in the files of src", { env: { HITCTL_DEBUG: "1" } }, async (box) => {
  const { stderr } = await box.sh("hitctl counter read missing");
  expect(stderr).toContain("[NO_SUCH_COUNTER]");
  expect(stderr).toMatch(/^ +at .*\/src\/objects\/.*\.ts:\d+/m);
});
