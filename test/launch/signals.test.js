import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { cliTest, kernelTest, until, workload } from "../support/index.js";
import { driver, driverWithoutKoffi, starters } from "./starters.js";

/** Long enough for a doubled signal to show. */
const SETTLE_MS = 60;

const logOf = (child) => child.output.stdout.split("\n").slice(1, -1);
const stateOf = (pid) => /\) (.)/.exec(readFileSync(`/proc/${pid}/stat`, "utf8"))[1];

const childrenOf = (pid) => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").trim().split(" ").map(Number);

/** Whether hitctl has dealt with every signal that went to its group, so that the next cannot merge with one. */
const isCaughtUp = (hitctl) =>
  childrenOf(hitctl)
    .filter((pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("hitctl-signal-witness"))
    .every((pid) => /^ShdPnd:\s0+$/m.test(readFileSync(`/proc/${pid}/status`, "utf8")) && stateOf(pid) === "S");

async function startLogger(box, [program, ...words], options) {
  const child = box.spawn(program, [...words, "--", workload("signal-log")], options);
  const [, pid] = await until(() => /^ready (\d+)\n/.exec(child.output.stdout));
  const expectLines = async (count, cause) => {
    const before = logOf(child).length;
    cause();
    await until(() => logOf(child).length >= before + count, `${count} more lines after ${logOf(child)}`);
    await until(() => isCaughtUp(child.pid));
    await sleep(SETTLE_MS);
  };
  return { child, pid: Number(pid), expectLines };
}

for (const [name, prefix] of Object.entries({ start: starters.start, ptrace: starters.ptrace })) {
  cliTest(`${name}: a signal reaches the workload once, whether sent to hitctl or to its group`, async (box) => {
    const { child, expectLines } = await startLogger(box, prefix, { detached: true });
    const names = ["HUP", "INT", "QUIT", "TERM", "USR1", "ALRM", "WINCH"];
    for (const signal of names) {
      await expectLines(1, () => process.kill(-child.pid, `SIG${signal}`));
      await expectLines(1, () => process.kill(child.pid, `SIG${signal}`));
    }
    child.kill("SIGUSR2");
    const { status, stderr } = await child.done;
    expect(logOf(child)).toEqual([...names.flatMap((signal) => [signal, signal]), "USR2"]);
    expect(status).toBe(7);
    expect(stderr).not.toMatch(/debugger|inspector/i);
  });

  cliTest(`${name}: Ctrl-C, Ctrl-Z and fg work at a terminal`, async (box) => {
    const { child, pid, expectLines } = await startLogger(box, [workload("terminal-job"), ...prefix]);
    await expectLines(1, () => child.stdin.write("\x03"));
    for (let round = 0; round < 2; round++) {
      await expectLines(2, () => child.stdin.write("\x1a"));
      expect(stateOf(pid)).toMatch(/t/i);
      await expectLines(1, () => child.stdin.write("f"));
    }
    process.kill(pid, "SIGUSR2");
    expect((await child.done).status).toBe(7);
    const suspension = ["TSTP", "job stopped by 20", "CONT"];
    expect(logOf(child)).toEqual(["INT", ...suspension, ...suspension, "USR2"]);
  });

  cliTest(`${name}: a workload that is stopped stays stopped, and hitctl does not`, async (box) => {
    const { child, pid } = await startLogger(box, prefix);
    process.kill(pid, "SIGSTOP");
    await until(() => /t/i.test(stateOf(pid)));
    process.kill(pid, "SIGUSR2");
    await sleep(SETTLE_MS);
    expect(logOf(child)).toEqual([]);
    process.kill(pid, "SIGCONT");
    expect((await child.done).status).toBe(7);
  });

  cliTest(`${name}: hitctl reports after a signal has ended the workload`, async (box) => {
    const [program, ...words] = prefix;
    const child = box.spawn(program, [...words, "--", "sh", "-c", "echo; exec sleep 60"], { detached: true });
    await until(() => child.output.stdout);
    process.kill(-child.pid, "SIGINT");
    process.kill(child.pid, "SIGINT");
    expect(await child.done).toMatchObject({
      status: 130,
      signal: null,
      stderr: expect.stringMatching(/SIGINT|write/),
    });
  });

  cliTest(`${name}: a signal ends the wait for descendants`, async (box) => {
    const [program, ...words] = prefix;
    const child = box.spawn(program, [...words, "--wait-tree", "--", "sh", "-c", "exec 3<&0; cat <&3 & echo $$"]);
    const command = Number(await until(() => child.output.stdout));
    await until(() => !existsSync(`/proc/${command}`));
    child.kill("SIGTERM");
    expect(await child.done).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/"descendantsRemain":true|still r/),
    });
  });
}

cliTest("ptrace: on Ctrl-Z a descendant tidies up before the job stops", async (box) => {
  const [program, ...words] = starters.ptrace;
  const job = [program, ...words, "--", "sh", "-c", '"$0"; exit $?', workload("signal-log")];
  const child = box.spawn(workload("terminal-job"), job);
  const [, pid] = await until(() => /^ready (\d+)\n/.exec(child.output.stdout));
  child.stdin.write("\x1a");
  await until(() => logOf(child).includes("job stopped by 20"));
  child.stdin.write("f");
  await until(() => logOf(child).includes("CONT"));
  process.kill(Number(pid), "SIGUSR2");
  expect((await child.done).status).toBe(7);
  expect(logOf(child)).toEqual(["TSTP", "job stopped by 20", "CONT", "USR2"]);
});

cliTest("terminal modes that the workload sets outlast hitctl", async (box) => {
  const script = '"$0" -- stty -echo; stty -a';
  expect((await box.spawn(workload("terminal-job"), ["sh", "-c", script, driver]).done).stdout).toContain(" -echo ");
});

const slowBash = (box) => {
  const path = box.path("slow-bash");
  writeFileSync(path, '#!/bin/bash\nsleep 0.5\nexec -a sh /bin/bash "$@"\n', { mode: 0o755 });
  return path;
};

for (const [name, shell, find] of [
  ["bash", "bash"],
  ["a bash that is slow to start", "bash", slowBash],
  ["busybox", "busybox"],
]) {
  kernelTest(`group signals are told apart where /bin/sh is ${name}`, { programs: [shell, "unshare"] }, async (box) => {
    const script = `mount --bind "$(command -v ${find?.(box) ?? shell})" /bin/sh && exec "$@"`;
    const prefix = ["unshare", "-m", "sh", "-c", script, "sh", driver];
    const { child, expectLines } = await startLogger(box, prefix, { detached: true });
    for (const pid of [-child.pid, child.pid, -child.pid, child.pid])
      await expectLines(1, () => process.kill(pid, "SIGQUIT"));
    child.kill("SIGUSR2");
    await child.done;
    expect(logOf(child)).toEqual(["QUIT", "QUIT", "QUIT", "QUIT", "USR2"]);
  });
}

cliTest("without koffi, signals are passed on too", async (box) => {
  const { child, expectLines } = await startLogger(box, [driverWithoutKoffi], { detached: true });
  await expectLines(1, () => child.kill("SIGINT"));
  child.kill("SIGUSR2");
  expect((await child.done).status).toBe(7);
  expect(logOf(child)).toEqual(["INT", "USR2"]);
});

cliTest("hitctl's helper process ends with it, even after kill -9", async (box) => {
  const { child, pid } = await startLogger(box, [driver]);
  const children = childrenOf(child.pid);
  const helper = children.find((other) => other !== pid);
  expect(children).toHaveLength(2);
  child.kill("SIGKILL");
  process.kill(pid, "SIGUSR2");
  await child.done;
  await until(() => !existsSync(`/proc/${helper}/exe`));
});
