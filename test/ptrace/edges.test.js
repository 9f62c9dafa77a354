/** What patches and breakpoints must bear, though few programs do it. */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { shell } from "../probes/support.js";
import { cliTest, hitctlPath, kernelTest } from "../support/index.js";
import { FEW_STOPS, install, modes, probes, readReport, traced, tracedExactly, unprivileged } from "./support.js";

const on = (...names) => probes(...names.map((name) => `uprobe:./app:${name}`));
const [, ...breakpointModes] = modes;

cliTest("a function with a loop in its first bytes is patched through its padding", unprivileged, async (box) => {
  install(box, "edges");
  const { report, told } = await tracedExactly(box, on("looping"), ["./app", "hot_loop"]);
  expect(report.total).toBe(1100);
  expect(told.function_stops).toBeLessThan(FEW_STOPS);
});

cliTest("a signal does not make hitctl step through a long string instruction", unprivileged, async (box) => {
  install(box, "edges");
  expect((await tracedExactly(box, on("copying"), ["./app", "long_copies"])).report.total).toBe(5);
});

for (const [mode, flags] of breakpointModes) {
  cliTest(`${mode}: a SIGTRAP that is sent at a breakpoint hides no hit`, unprivileged, async (box) => {
    install(box, "edges");
    const { counts } = await tracedExactly(
      box,
      ["--wait-tree", ...flags, ...on("counted", "pushing")],
      ["./app", "sent_traps"],
    );
    expect(Object.values(counts)).toEqual([2000, 2000]);
  });

  cliTest(`${mode}: a handler of SIGTRAP survives the mask of sigsuspend`, unprivileged, async (box) => {
    install(box, "edges");
    expect((await tracedExactly(box, [...flags, ...on("counted")], ["./app", "suspended"])).report.total).toBe(1);
  });
}

for (const [mode, flags] of modes) {
  cliTest(`${mode}: a busy descendant that has moved its code is let go unharmed`, unprivileged, async (box) => {
    install(box, "edges");
    const { stdout, caveats } = await traced(box, [...flags, ...on("looping")], ["./app", "busy_survivor"]);
    expect([stdout, caveats]).toEqual([expect.stringContaining("survived"), ["descendants_running"]]);
  });
}

cliTest("a process that drops a patched page makes the result inexact", unprivileged, async (box) => {
  install(box, "edges");
  for (const scenario of ["dropped_page", "dropped_page_and_exec"]) {
    const { caveats, counts } = await traced(box, ["--zeros", ...on("counted", "copying")], ["./app", scenario]);
    expect([caveats, counts], scenario).toEqual([["not_placed"], { "uprobe:./app:counted": 1 }]);
  }
});

/** Jumps go on counting in memory that is closed to hitctl. Breakpoints are taken out in time, and the result says so. */
async function expectClosedMemory(box, scenario, around) {
  install(box, "edges");
  for (const [mode, flags] of modes) {
    const { status, report, caveats } = await traced(box, [...flags, ...on("counted")], ["./app", scenario], {
      around,
    });
    expect([status, report.total, caveats], mode).toEqual(mode === "patched" ? [0, 2, []] : [0, 1, ["not_followed"]]);
  }
}

cliTest("a process may stop being dumpable", unprivileged, (box) => expectClosedMemory(box, "not_dumpable"));

kernelTest("a process may take another id under root without CAP_SYS_PTRACE", { programs: ["setpriv"] }, (box) =>
  expectClosedMemory(box, "other_user", ["setpriv", "--bounding-set", "-sys_ptrace"]),
);

kernelTest("under an inherited filter, a patched call that fails with EPERM runs and counts once", async (box) => {
  install(box, "edges");
  install(box, "filters", { as: "filters" });
  const kernel = [hitctlPath, "run", "--backend", "bpf", "-e", "syscall:link", "--json", "-o", "kernel.json", "--"];
  const around = [...kernel, "./filters", "around"];
  const { report } = await tracedExactly(box, ["--wait-tree", "-e", "syscall:link"], ["./app", "refused"], { around });
  expect([report.total, readReport(box, "kernel.json").total]).toEqual([100, 100]);
});

cliTest("a stale or damaged cache never becomes the command's code", unprivileged, async (box) => {
  writeFileSync(
    box.path("app.c"),
    "__attribute__((noipa)) int answer(void) { return N; } int main(void) { return answer(); }",
  );
  const answerOfBuild = async (answer) => {
    await shell(box, `cc -O2 -DN=${answer} -Wl,--build-id=0x0123456789abcdef app.c -o app && touch -d 2020-01-01 app`);
    const { status, report } = await traced(box, on("answer"), ["./app"]);
    return [status, report.total, report.exact];
  };
  expect(await answerOfBuild(1)).toEqual([1, 1, true]);
  expect(await answerOfBuild(2)).toEqual([2, 1, true]);
  const directory = join(box.env.HITCTL_STATE_DIR, "ptrace");
  const [cache] = readdirSync(directory).filter((name) => name.startsWith("detours-"));
  const bytes = readFileSync(join(directory, cache));
  writeFileSync(join(directory, cache), bytes.fill(0, 20, 24));
  expect(await answerOfBuild(2)).toEqual([2, 1, true]);
});
