import { readFileSync } from "node:fs";
import { test } from "vitest";
import { hasProgram, isRoot, Sandbox, skipBecause, until, workload } from "../support/index.js";

export const profiled = () => workload("profiled");

export const paranoid = () => Number(readFileSync("/proc/sys/kernel/perf_event_paranoid", "utf8"));

/** `profilerTest(name, [{ root, programs, unprivileged }], body)`. They mostly wait, so several run at a time. */
export function profilerTest(name, ...rest) {
  const body = rest.pop();
  const { root, programs = [], ...options } = rest[0] ?? {};
  test.concurrent(name, async (context) => {
    if (root && !isRoot) skipBecause(context, "needs root");
    const missing = ["cc", ...programs].filter((program) => !hasProgram(program));
    if (missing.length > 0) skipBecause(context, `needs ${missing.join(" and ")}`);
    const box = new Sandbox(options);
    context.onTestFinished(() => box.close());
    await body(box, context);
  });
}

/** The same, skipped for a user who may not measure their own processes, as under Debian's default of 3. */
export function perfTest(name, ...rest) {
  const body = rest.pop();
  profilerTest(name, ...rest, (box, context) => {
    if ((box.identity.uid || !isRoot) && paranoid() > 2) context.skip("needs perf_event_paranoid of 2 or less");
    return body(box, context);
  });
}

/** Starts test/workloads/profiled.c, warmed up. `ask("touch 100")` resolves when that is done. */
export async function startProfiled(box) {
  const child = box.spawn(profiled());
  let asked = 0;
  async function ask(...orders) {
    asked += orders.length;
    child.stdin.write(`${orders.join("\n")}\n`);
    await until(() => child.output.stdout.length === asked * "ok\n".length, orders.join(", "));
  }
  await ask("touch 1", "old-thread 1", "thread 1", "nap 1", "spin 1", "touch 1");
  return { pid: child.pid, ask, child };
}

/** A sample file, read without any of hitctl's code. */
export function readSamples(path) {
  const bytes = readFileSync(path);
  if (bytes.length % 24 !== 0) throw new Error(`${path} ends inside a record`);
  return Array.from({ length: bytes.length / 24 }, (_, i) => {
    const [pid, lwp, cpu, flags] = [0, 4, 8, 12].map((offset) => bytes.readUInt32LE(i * 24 + offset));
    return { pid, lwp, cpu, kernel: (flags & 1) === 1, counter: flags >>> 24, pc: bytes.readBigUInt64LE(i * 24 + 16) };
  });
}

export const codesOf = ({ caveats }) => caveats.map(({ code }) => code);

export const samplesIn = ({ rows }, symbol) =>
  rows.filter((row) => row.symbol === symbol).reduce((sum, row) => sum + row.samples, 0);

/** The share of three_parts in the two functions of `spin`: 0.75 by construction. */
export const threePartsShare = (report) =>
  samplesIn(report, "three_parts") / (samplesIn(report, "three_parts") + samplesIn(report, "one_part"));

export async function holderPid(box) {
  return (await box.json(["holder", "status"])).pid;
}
