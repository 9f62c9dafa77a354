/** bin/hitctl: finding Node, saying why hitctl cannot start, and knowing which commands start a workload. */
import { chmodSync, cpSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest, hitctlPath, kernelTest, nodePath } from "../support/index.js";
import { driverWithoutKoffi, lastJson } from "./starters.js";

/** A directory with a link to hitctl, and a `node` that is this script. */
function besideNode(box, directory, script) {
  mkdirSync(box.path(directory));
  symlinkSync(hitctlPath, box.path(directory, "hitctl"));
  writeFileSync(box.path(directory, "node"), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return box.path(directory, "hitctl");
}

cliTest("a node beside hitctl, or beside a link on the way to it, comes before PATH", async (box) => {
  const installed = besideNode(box, "nvm", `echo beside >&2; exec '${nodePath}' "$@"`);
  mkdirSync(box.path("local"));
  symlinkSync("../nvm/hitctl", box.path("local/hitctl"));
  for (const program of [installed, "local/hitctl"]) {
    for (const PATH of ["/missing", box.env.PATH]) {
      const result = await box.spawn(program, ["run", "-o", "/dev/null", "--", "/bin/echo", "ran"], { env: { PATH } })
        .done;
      expect(result).toMatchObject({ status: 0, stdout: "ran\n", stderr: expect.stringMatching(/^beside\n/) });
    }
  }
  chmodSync(box.path("nvm"), 0o1777);
  expect(await box.spawn(installed, ["--version"]).done).toMatchObject({ status: 0, stderr: "" });
});

cliTest("a node beside hitctl that is too old gives way to the one on PATH", async (box) => {
  const hitctl = besideNode(box, "bin", "echo v18.19.0");
  expect((await box.spawn(hitctl, ["--version"]).done).stdout).toBe((await box.ok(["--version"])).stdout);
});

cliTest("only a command that starts a workload has its launch noted", async (box) => {
  const hitctl = besideNode(box, "bin", 'echo "${HITCTL_LAUNCH_FDS+noted}"');
  const isNoted = async (line) => (await box.spawn(hitctl, line.split(" ")).done).stdout === "noted\n";
  for (const line of ["run ls", "record -o t ls", "tprof monitor ls", "tprof count ls", "-- run ls"]) {
    expect(await isNoted(line), line).toBe(true);
  }
  for (const line of ["counter create c --sum count", "counter read run", "tprof analyze monitor", "list -- x"]) {
    expect(await isNoted(line), line).toBe(false);
  }
});

cliTest("a checkout that is not built says how to build it", async (box) => {
  cpSync(join(checkout, "bin"), box.path("bin"), { recursive: true });
  const unbuilt = (...args) => box.spawn(box.path("bin/hitctl"), args).done;
  const stderr = `hitctl: hitctl has not been built; run npm run build in ${box.dir} [CANNOT_START]\n`;
  expect(await unbuilt("run", "--", "echo", "--json")).toMatchObject({ status: 125, stdout: "", stderr });
  expect(lastJson((await unbuilt("doctor", "--json")).stderr).error.code).toBe("CANNOT_START");
});

cliTest("under any low limit on open files, hitctl works or says to raise it", async (box) => {
  const under = (limit, line) => box.spawn("bash", ["-c", `ulimit -n ${limit}; exec "$0" ${line}`, hitctlPath]).done;
  for (const limit of [12, 16, 18, 20, 23, 24, 25, 26, 28, 30, 32, 34, 40]) {
    for (const line of ["run -- true", "tprof monitor -e page-faults:u -- true"]) {
      const { status, stderr } = await under(limit, line);
      if (status === 0 && limit >= 24) continue;
      expect([status, stderr], `${line} under ${limit}`).toEqual([
        125,
        expect.stringMatching(/^hitctl: .*ulimit -H?n.*\]\n$/m),
      ]);
    }
  }
  expect(lastJson((await under(16, "counter list --json")).stderr).error.code).toBe("CANNOT_START");
  // Descriptors that hitctl inherits take up room too.
  const inherited = Array.from({ length: 20 }, (_, i) => `${i + 10}</dev/null`).join(" ");
  expect(await under(36, `--version ${inherited}`)).toMatchObject({ status: 125 });
  expect(await under(64, "run -- true")).toMatchObject({ status: 0 });
});

// A stand-in for NetBSD's procfs: a descriptor is the file itself and not a link, there is no fdinfo, status has another
// form, and environ is not the environment that the process was started with.
kernelTest(
  "under a stand-in for NetBSD's procfs, the command keeps its streams and variables",
  { programs: ["unshare"] },
  async (box) => {
    const script = `mount -t tmpfs none /proc && mkdir -p /proc/self/fd && (cd /proc/self && touch fd/0 fd/1 fd/2 fd/7 &&
      echo 'sh 1 0 1 1 -1,-1 noflags' >status && printf 'STALE=1\\0' >environ) &&
    NODE_OPTIONS=kept exec "$0" -- sh -c 'cat; echo "$NODE_OPTIONS$STALE" >&2; echo more >&7' 7>&1`;
    // Some builds of Node find their libraries beside the program, whose place the loader otherwise reads from /proc.
    const options = { input: "piped\n", env: { LD_ORIGIN_PATH: dirname(nodePath) } };
    expect(await box.spawn("unshare", ["-m", "sh", "-c", script, driverWithoutKoffi], options).done).toMatchObject({
      status: 0,
      stdout: "piped\nmore\n",
      stderr: expect.stringMatching(/^kept\n/),
    });
  },
);
