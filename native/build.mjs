// Builds the addon that stands in for koffi. As an install script it acts on NetBSD alone;
// `node native/build.mjs FILE` builds it anywhere, for HITCTL_ADDON.
import { spawnSync } from "node:child_process";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const directory = dirname(fileURLToPath(import.meta.url));
const [requested] = process.argv.slice(2);

if (requested !== undefined || process.platform === "netbsd") {
  const headers = join(process.env.npm_config_nodedir ?? dirname(dirname(process.execPath)), "include", "node");
  const output = requested ?? join(directory, "portable.node");
  const flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", `-I${headers}`];
  const compiler = process.env.CC ?? "cc";
  const { status } = spawnSync(compiler, [...flags, "-o", output, join(directory, "portable.c")], { stdio: "inherit" });
  if (status !== 0) {
    console.error(`hitctl: ${compiler} could not build ${output}; it needs Node's headers in ${headers}`);
    // Without the addon `tprof analyze` still works, so the installation goes on.
    if (requested !== undefined) process.exitCode = 1;
  }
}
