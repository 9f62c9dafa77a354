import { execFileSync, spawnSync } from "node:child_process";
import { chmodSync, copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { checkout, isGuest, isRoot, NOBODY } from "./paths.js";

const nobodyCan = (test, path) => spawnSync("test", [test, path], { uid: NOBODY, gid: NOBODY }).status === 0;

/**
 * Root's tests run some commands as nobody, who cannot reach a checkout or a Node in a private directory such as /root.
 * They then use a copy of both. Returns what removes it.
 */
function shareWithNobody() {
  process.umask(0o022);
  if (!nobodyCan("-w", tmpdir())) process.env.TMPDIR = "/tmp";
  if ([join(checkout, "bin/hitctl"), process.execPath].every((path) => nobodyCan("-x", path))) return undefined;

  const directory = mkdtempSync(join(tmpdir(), "hitctl-checkout-"));
  const [copy, node] = [join(directory, "hitctl"), join(directory, "node")];
  execFileSync("cp", ["-a", `${checkout}/.`, copy]);
  copyFileSync(process.execPath, node);
  execFileSync("chmod", ["-R", "a+rX", copy, node]);
  chmodSync(directory, 0o755);
  Object.assign(process.env, {
    HITCTL_TEST_CHECKOUT: copy,
    HITCTL_TEST_NODE: node,
    PATH: `${directory}${delimiter}${process.env.PATH}`,
  });
  return () => rmSync(directory, { recursive: true, force: true });
}

/** Tests run the built CLI. The guest cannot write to the checkout, so it runs what the host built. */
export default function setup() {
  if (isGuest) return undefined;
  execFileSync(process.execPath, ["scripts/build.mjs"], { cwd: checkout, stdio: "inherit" });
  return isRoot ? shareWithNobody() : undefined;
}
