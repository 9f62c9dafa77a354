import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { cliTest, jsonLines } from "../support/index.js";
import { driver, driverWithoutKoffi, lastJson, starters } from "./starters.js";

const run = (box, [program, ...flags], command, options) =>
  box.spawn(program, [...flags, "--", ...command], options).done;
const executable = (box, name, text) => writeFileSync(box.path(name), text, { mode: 0o755 });

for (const [name, prefix] of Object.entries({ ...starters, "without koffi": [driverWithoutKoffi] })) {
  cliTest(`${name}: the exit status passes through`, async (box) => {
    expect((await run(box, prefix, ["sh", "-c", "exit 42"])).status).toBe(42);
    expect(await run(box, prefix, ["sh", "-c", "kill -USR1 $$"])).toMatchObject({ status: 138, signal: null });
  });

  cliTest(`${name}: a script with no #! runs in sh, and one with a missing interpreter says so`, async (box) => {
    executable(box, "bare", 'echo "$0 got $1"');
    expect((await run(box, prefix, ["./bare", "a b"])).stdout).toBe("./bare got a b\n");
    executable(box, "orphan", "#!/missing/sh\n");
    const stderr = expect.stringContaining("its interpreter was not found");
    expect(await run(box, prefix, ["./orphan"])).toMatchObject({ status: 127, stderr });
  });
}

cliTest("a command that cannot start gets the status and reason that a shell gives", async (box) => {
  writeFileSync(box.path("plain"), "true");
  executable(box, "foreign", "\0\0\0\0");
  const failures = [
    ["no-such-command", 127, "command not found: 'no-such-command'"],
    ["", 127, "command not found: ''"],
    ["./plain/below", 127, "command not found"],
    ["./plain", 126, "permission denied"],
    ["/", 126, "it is a directory"],
    ["./foreign", 126, "not a program for this machine"],
  ];
  for (const [command, status, message] of failures) {
    expect(await run(box, [driver], [command])).toMatchObject({ status, stderr: expect.stringContaining(message) });
  }
});

cliTest("the PATH search passes over directories and files that are not executable", async (box) => {
  for (const directory of ["a/tool", "b", "c"]) mkdirSync(box.path(directory), { recursive: true });
  writeFileSync(box.path("b/tool"), "echo b");
  executable(box, "c/tool", "#!/bin/sh\necho c");
  const withPath = (directories) =>
    run(box, [driver], ["tool"], { env: { PATH: `${directories}:${process.env.PATH}` } });
  expect((await withPath("a:b:c")).stdout).toBe("c\n");
  expect((await withPath("a:b")).status).toBe(126);
});

cliTest("startStopped holds the command after its exec, and abandon ends it unrun", async (box) => {
  const { stderr } = await run(box, [driver, "--stopped", "--describe", "--abandon"], ["touch", "ran"]);
  expect(JSON.parse(stderr)).toEqual({ comm: "touch\n", state: "t" });
  expect(existsSync(box.path("ran"))).toBe(false);
});

cliTest("descendants that outlive the command are noticed, or waited for", async (box) => {
  const left = await run(box, [driver], ["sh", "-c", "(setsid sleep 0.5 &) ; exit 3"]);
  expect(lastJson(left.stderr)).toEqual({ exitCode: 3, signal: null, status: 3, descendantsRemain: true });

  const { stderr } = await run(
    box,
    [driver, "--wait-tree", "--join"],
    ["sh", "-c", "( (sleep 0.1; echo 1) & ) & exit 3"],
  );
  expect(jsonLines(stderr)).toEqual([1, { exitCode: 3, signal: null, status: 3, descendantsRemain: false }]);
});

cliTest("an orphan that ends is collected at once", async (box) => {
  const script = "pid=$(sh -c 'sleep 0.05 >&- & echo $!'); while kill -0 $pid 2>&-; do sleep 0.02; done";
  expect(lastJson((await run(box, [driver], ["sh", "-c", script])).stderr).descendantsRemain).toBe(false);
});

cliTest("a child that hitctl was started with is no descendant of the command", async (box) => {
  const { stdout } = await box.spawn("bash", ["-c", 'exec "$0" --wait-tree -- true 2> >(cat)', driver]).done;
  expect(JSON.parse(stdout).descendantsRemain).toBe(false);
});

cliTest("a workload starts again, and is not blamed for what the last run left", async (box) => {
  const script = "[ -e once ] || { touch once; sleep 0.5 & }";
  const { stderr } = await run(box, [driver, "--twice"], ["sh", "-c", script]);
  expect(jsonLines(stderr).map((end) => end.descendantsRemain)).toEqual([true, false]);
});

cliTest("without koffi, --wait-tree is refused", async (box) => {
  const { stderr } = await run(box, [driverWithoutKoffi, "--wait-tree"], ["true"]);
  expect(lastJson(stderr).error.code).toBe("UNSUPPORTED");
});
