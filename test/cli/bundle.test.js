import { createRequire } from "node:module";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest } from "../support/index.js";

const loader = join(checkout, "bin/hitctl.cjs");

// In a process of its own, since V8 checks that its flags are those that the cache was made under.
cliTest("V8 accepts the build's code cache", async (box) => {
  const { cachePath } = createRequire(import.meta.url)(loader);
  const script = "require(process.argv[1]).compile(process.argv[2]).cachedDataRejected";
  expect((await box.spawn(process.execPath, ["-p", script, loader, cachePath]).done).stdout).toBe("false\n");
});

cliTest("HITCTL_DEBUG shows a stack in the files of src", { env: { HITCTL_DEBUG: "1" } }, async (box) => {
  const { stderr } = await box.sh("hitctl counter read missing");
  expect(stderr).toContain("[NO_SUCH_COUNTER]");
  expect(stderr).toMatch(/^ +at .*\/src\/objects\/.*\.ts:\d+/m);
});
