import { readdirSync, readFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { cliTest, isRoot } from "../support/index.js";

/** The pids of the live processes that have this in their environment. */
function marked(mark) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/environ`, "latin1").includes(`MARK=${mark}\0`);
    } catch {
      return false;
    }
  });
}

/** Whatever a command has started by its timeout must be gone, so no case needs it to have come far. */
async function timesOut(box, flags, script, { before = "", workload } = {}) {
  const MARK = `${box.dir} ${flags} ${script}`;
  const line = `${before} exec hitctl run ${flags} --timeout 300ms --json -o "$$.json" -- sh -c "$SCRIPT" >/dev/null`;
  const { status, stdout } = await box.sh(`echo $$; ${line} 2>&1`, { env: { MARK, SCRIPT: script } });
  const result = JSON.parse(readFileSync(box.path(`${stdout.trim()}.json`), "utf8"));
  const left = marked(MARK).filter((pid) => !readFileSync(`/proc/${pid}/cmdline`, "latin1").includes("witness"));
  expect({ flags, status, left }).toEqual({ flags, status: 124, left: [] });
  expect(result).toMatchObject({ exact: false, workload: { timed_out: true, ...workload } });
  expect(result.caveats.map(({ code }) => code).filter((code) => code !== "user_only")).toEqual(["timed_out"]);
}

const ways = [
  "--backend ptrace",
  "--backend ptrace --wait-tree",
  ...(isRoot ? ["--backend bpf", "-e perf:faults"] : []),
];

describe("run --timeout", () => {
  cliTest(
    "kills a tree that ignores SIGTERM, with its orphans, sessions, and stopped and forking members",
    async (box) => {
      const script = `setsid sleep 99 & (sleep 99 &); sh -c 'kill -STOP $$' &
      for i in $(seq 500); do (setsid sleep 99 &); sleep 0.1; done`;
      const options = { before: "trap '' TERM;", workload: { exit_code: null, signal: "SIGKILL" } };
      await Promise.all(ways.map((flags) => timesOut(box, flags, script, options)));
    },
  );

  cliTest("ends a command that floods calls, makes none or is stopped, with SIGTERM", async (box) => {
    const scripts = ["exec dd if=/dev/zero of=/dev/null bs=1", "while :; do :; done", "kill -STOP $$"];
    const workload = { signal: "SIGTERM" };
    await Promise.all(scripts.map((script) => timesOut(box, "--backend ptrace", script, { workload })));
  });

  cliTest("ends the descendants that --wait-tree waits for", async (box) => {
    const waiting = ["--wait-tree", "--wait-tree --backend ptrace"];
    await Promise.all(waiting.map((flags) => timesOut(box, flags, "setsid sleep 99 &")));
  });

  cliTest("leaves alone a child that hitctl had before the command", async (box) => {
    const script = "sleep 99 >/dev/null 2>&1 & echo $!; exec hitctl run --timeout 1ms -- sleep 99";
    const { status, stdout } = await box.sh(script);
    const stat = readFileSync(`/proc/${Number(stdout)}/stat`, "utf8");
    process.kill(Number(stdout));
    expect([status, stat]).toEqual([124, expect.stringMatching(/\) [RSD] /)]);
  });

  cliTest("changes nothing for a command that ends in time", async (box) => {
    const result = await box.json(["run", "--timeout", "1h", "--repeat", "2", "--", "true"]);
    expect([result.exact, result.workload]).toEqual([true, { exit_code: 0, signal: null }]);
  });
});

cliTest("a timeout still reports when a probed library has yet to be loaded", async (box) => {
  for (const backend of isRoot ? ["bpf", "ptrace"] : ["ptrace"])
    await timesOut(box, `--backend ${backend} -e uprobe:libnotyet:f`, "sleep 100");
});
