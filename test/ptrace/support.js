import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { counts } from "../conformance/subject.js";
import { codesOf, shell } from "../probes/support.js";
import { checkout, hitctlPath, workload } from "../support/index.js";

export const unprivileged = { unprivileged: true };
export const PTRACE = ["run", "--backend", "ptrace"];
export const probes = (...texts) => texts.flatMap((text) => ["-e", text]);
export const source = (name) => join(checkout, "test/workloads/patched", name);
export const readReport = (box, name = "report.json") => JSON.parse(readFileSync(box.path(name), "utf8"));

/** The flags for each way in which a function can be counted. The filter passes every hit. */
export const modes = [
  ["patched", []],
  ["with a filter", ["--filter", "tid > 0"]],
  ["--no-patch", ["--no-patch"]],
];

/** Of 1,000 calls that are patched, fewer than this many seem to stop: a thread has other reasons to sleep. */
export const FEW_STOPS = 100;

/** Puts a workload of test/workloads/patched into the sandbox, where no other test's probe can be on it. */
export function install(box, name, { as = "app", flags } = {}) {
  copyFileSync(workload(source(name), { flags }), box.path(as));
}

export const goEnvironment = (box) => ({ GOCACHE: box.path("go-cache"), HOME: box.dir, CGO_ENABLED: "0" });

export const installGo = (box, flags = "") =>
  shell(box, `go build ${flags} -o app '${source("goroutines.go")}'`, { env: goEnvironment(box) });

/** Compiles Compiled.java, for which a runtime is enough, and gives the command that runs it. */
export async function installJava(box) {
  const java = ["java", "-XX:-UsePerfData", "-XX:+UseSerialGC"];
  const javac = [...java, "-XX:TieredStopAtLevel=1", "-m", "jdk.compiler/com.sun.tools.javac.Main"];
  await shell(box, `${javac.join(" ")} -d . '${source("Compiled.java")}'`);
  return [...java, "-cp", ".", "Compiled"];
}

/**
 * Runs a command under the ptrace back end, and hitctl itself under `around`. Besides the status and the streams, gives
 * the `report`, its `counts` and `caveats`, and what the workload `told` on stderr.
 */
export async function traced(box, flags, command, { around = [] } = {}) {
  const [program, ...args] = [...around, hitctlPath, ...PTRACE, "--json", "-o", "report.json", ...flags];
  const result = await box.spawn(program, [...args, "--", ...command], { input: "" }).done;
  expect(result.status, result.stderr).not.toBe(125);
  const report = readReport(box);
  const told = Object.fromEntries([...result.stderr.matchAll(/^(\w+)=(\d+)$/gm)].map(([, name, n]) => [name, +n]));
  return { ...result, report, told, counts: counts(report), caveats: codesOf(report) };
}

/** The same, for a workload that must pass its own checks, and a result that must be exact. */
export async function tracedExactly(box, flags, command, options) {
  const result = await traced(box, flags, command, options);
  expect(result, result.stderr).toMatchObject({ status: 0, stdout: expect.stringMatching(/^done\n$/m) });
  expect(result.report).toMatchObject({ exact: true, caveats: [] });
  return result;
}
