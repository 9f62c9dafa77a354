import { execFileSync } from "node:child_process";
import { mkdirSync, statSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { Trampoline } from "../../src/sys/child/trampoline.ts";
import { waitFor } from "../../src/sys/process.ts";
import { cliTest, hitctlPath, kernelTest, NOBODY } from "../support/index.js";

const asNobody = ["run", "--user", "nobody"];
const needsSetpriv = { programs: ["setpriv"] };

kernelTest(
  "--user leaves the command nothing of root's, and counts as the user's own run",
  needsSetpriv,
  async (box) => {
    const script = `grep -E '^(Uid|Gid|Groups|Cap[IPEA])' /proc/self/status; echo $HOME $USER $LOGNAME; ls /proc/self/fd`;
    const command = [
      "-e",
      "syscall:*at",
      "-e",
      "syscall:*set*",
      "-e",
      "syscall:execve",
      "--json",
      "--",
      "sh",
      "-c",
      script,
    ];
    const sticky = "--groups 4,5 --inh-caps +chown --ambient-caps +chown --securebits +no_setuid_fixup".split(" ");
    const [own, ...runs] = await Promise.all([
      box.run([...asNobody, ...command], { uid: NOBODY, gid: NOBODY }),
      ...[["bpf"], ["ptrace"], ["ptrace", "--wait-tree"]].map(
        (way) =>
          box.spawn("setpriv", [...sticky, hitctlPath, "run", "--user", NOBODY, "--backend", ...way, ...command]).done,
      ),
    ]);
    const home = execFileSync("getent", ["passwd", "nobody"], { encoding: "utf8" }).split(":")[5];
    const descriptors = (await box.sh("ls /proc/self/fd")).stdout.replaceAll("\n", " ");
    const ids = `${NOBODY} `.repeat(4);
    const capabilities = ["Inh", "Prm", "Eff", "Amb"].map((set) => `Cap${set}: ${"0".repeat(16)}`).join(" ");
    for (const { stdout, stderr } of runs) {
      expect(stderr.replace(/\s+/g, " ")).toBe(
        `Uid: ${ids}Gid: ${ids}Groups: ${NOBODY} ${capabilities} ${home} nobody nobody ${descriptors}`,
      );
      expect(JSON.parse(stdout)).toMatchObject({ exact: true, rows: JSON.parse(own.stdout).rows });
    }
  },
);

kernelTest("--user finds the program as that user, and the report stays root's", async (box) => {
  for (const [directory, mode] of [
    ["closed", 0o700],
    ["open", 0o755],
  ]) {
    mkdirSync(box.path(directory), { mode });
    writeFileSync(box.path(directory, "tool"), `echo ${directory}\n`, { mode: 0o755 });
  }
  const env = { PATH: `${box.path("closed")}:${box.path("open")}:${box.env.PATH}` };
  const [found, denied] = await Promise.all([
    box.ok([...asNobody, "-o", "report", "--", "tool"], { env }),
    box.error([...asNobody, "--", "closed/tool"]),
  ]);
  expect([found.stdout, statSync(box.path("report")).uid]).toEqual(["open\n", 0]);
  expect(denied).toMatchObject({ status: 126, code: "CANNOT_EXECUTE" });
});

kernelTest("--user runs nothing where it cannot change to that user", needsSetpriv, async (box) => {
  const [limited, ordinary, ...unknown] = await Promise.all([
    box.sh("setpriv --bounding-set -setuid hitctl run --user nobody -- echo ran"),
    box.error(["run", "--user", "root", "--", "true"], { uid: NOBODY, gid: NOBODY }),
    ...["nobdy", 2 ** 32].map((user) => box.error(["run", "--user", user, "--", "true"])),
  ]);
  expect(limited).toMatchObject({
    status: 125,
    stdout: "",
    stderr: expect.stringContaining("setresuid fails with EPERM"),
  });
  expect(ordinary).toMatchObject({ status: 125, code: "PERMISSION_DENIED", hint: expect.stringContaining("sudo") });
  for (const error of unknown) expect(error).toMatchObject({ status: 125, code: "NO_SUCH_TARGET" });
});

cliTest("a child goes on after a step that fails, unless that one drops privilege", () => {
  const failing = ["close", -1];
  const statusWith = (dropping) => {
    const child = new Trampoline([["getppid"], failing, ["exit_group", 7]], { awaitExec: true, dropping });
    return [waitFor(child.pid, 0).status >> 8, child.errnoOf(failing)];
  };
  expect([statusWith([]), statusWith([failing])]).toEqual([
    [7, 9],
    [127, 9],
  ]);
});
