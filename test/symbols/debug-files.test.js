/** Where the symbols of a stripped C program come from. */
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect } from "vitest";
import { symbolsWithDebug } from "../../src/symbols/debug-file.ts";
import { withElf } from "../../src/symbols/elf.ts";
import { buildIdOf } from "../../src/symbols/elf-tables.ts";
import { pathInRoot, rootedPath } from "../../src/symbols/in-root.ts";
import { cliTest, kernelTest, until } from "../support/index.js";
import { outcomesOfDamage } from "./damage.js";
import { failureOf, functionsProgram, tool, versionedLibrary } from "./support.js";

const needs = { programs: ["xz"] };

const plainIn = (path, root) =>
  withElf(path, (elf) => symbolsWithDebug(elf, root)).symbols.find(({ name }) => name === "plain");

function made(path) {
  mkdirSync(dirname(path), { recursive: true });
  return path;
}

/** Strips the program as rpm does. `prepare` may change the file that is about to be packed. */
function withMiniDebugInfo(box, { flags = [], prepare } = {}) {
  const [app, mini] = [box.path("app"), box.path("mini")];
  tool("objcopy", "--only-keep-debug", "--strip-debug", functionsProgram(), mini);
  prepare?.(mini);
  tool("xz", "--force", ...flags, mini);
  tool("objcopy", "--strip-all", `--add-section=.gnu_debugdata=${mini}.xz`, functionsProgram(), app);
  return app;
}

kernelTest("functions in .gnu_debugdata are counted", needs, async (box) => {
  const app = withMiniDebugInfo(box);
  expect(await box.json(["run", "-e", `uprobe:${app}:namesake`, "--", app])).toMatchObject({ total: 20 });
});

cliTest(".gnu_debugdata is read in several blocks, with any usual check, and past the buffers' size", needs, (box) => {
  const prepare = (mini) => writeFileSync(mini, readFileSync("/bin/bash").subarray(0, 300_000), { flag: "a" });
  const expected = plainIn(functionsProgram());
  expect(expected.size).toBeGreaterThan(0);
  for (const flags of [["-9"], ["--check=crc32", "--block-size=4096"], ["--check=none", "-0"]]) {
    expect(plainIn(withMiniDebugInfo(box, { flags, prepare }))).toEqual(expected);
  }
});

cliTest("a .gnu_debugdata that is too large, or no ELF file, is refused", needs, (box) => {
  const failure = (prepare) => failureOf(() => plainIn(withMiniDebugInfo(box, { flags: ["-0"], prepare })));
  expect(failure((mini) => tool("truncate", "--size=20M", mini))).toMatchObject({
    code: "BAD_BINARY",
    message: expect.stringContaining("unpacks to more than"),
  });
  expect(failure((mini) => writeFileSync(mini, "text")).code).toBe("BAD_BINARY");
});

cliTest("a damaged .gnu_debugdata gives symbols or BAD_BINARY", needs, (box) => {
  const app = withMiniDebugInfo(box, { flags: ["--check=none"] });
  const outcomes = outcomesOfDamage(app, /gnu_debugdata/, 150, (elf) => symbolsWithDebug(elf) && "symbols");
  expect(outcomes.filter((outcome) => outcome !== "symbols")).toEqual(["BAD_BINARY"]);
});

const byBuildId = (path) => withElf(path, buildIdOf).replace(/^../, "usr/lib/debug/.build-id/$&/") + ".debug";

cliTest("a debug file is found in the target's root by build id, through an absolute link", (box) => {
  const app = made(box.path("root/bin/app"));
  tool("strip", "-o", app, functionsProgram());
  symlinkSync("/store/app.debug", made(box.path("root", byBuildId(app))));
  tool("objcopy", "--only-keep-debug", versionedLibrary(), made(box.path("root/store/app.debug")));
  expect(withElf(app, (elf) => symbolsWithDebug(elf, box.path("root"))).stripped).toBe(true);

  tool("objcopy", "--only-keep-debug", functionsProgram(), box.path("root/store/app.debug"));
  expect(plainIn(app, box.path("root"))).toEqual(plainIn(functionsProgram()));
  expect(plainIn(app)).toBeUndefined();
});

cliTest("a debug link is followed from where the target sees the file", (box) => {
  const [app, debug] = [made(box.path("root/bin/app")), made(box.path("root/usr/lib/debug/bin/app.debug"))];
  tool("objcopy", "--only-keep-debug", functionsProgram(), debug);
  tool("objcopy", "--strip-all", `--add-gnu-debuglink=${debug}`, functionsProgram(), app);
  expect(plainIn(app, box.path("root"))).toEqual(plainIn(functionsProgram()));
  expect(plainIn(app)).toBeUndefined();
});

kernelTest("a path through /proc/PID/root has the debug files of that mount namespace", async (box) => {
  const app = box.path("app");
  tool("strip", "-o", app, functionsProgram());
  tool("objcopy", "--only-keep-debug", functionsProgram(), made(box.path(byBuildId(app))));
  const script = "mount --bind usr/lib/debug /usr/lib/debug && echo ready && exec cat";
  const child = box.spawn("unshare", ["--mount", "sh", "-c", script]);
  await until(() => child.output.stdout);
  expect(plainIn(`/proc/${child.pid}/root${app}`)).toEqual(plainIn(functionsProgram()));
  expect(plainIn(app)).toBeUndefined();
});

cliTest("a path stays inside its root, and a circle of links ends", (box) => {
  symlinkSync("../../..", box.path("up"));
  symlinkSync("/circle", box.path("circle"));
  expect(pathInRoot(box.dir, "/up/../lib/a")).toBe(box.path("lib/a"));
  expect(failureOf(() => pathInRoot(box.dir, "/circle")).code).toBe("NO_SUCH_FILE");
  expect(rootedPath(`/proc/${process.pid}/exe`)).toEqual({ root: `/proc/${process.pid}/root`, path: process.execPath });
});
