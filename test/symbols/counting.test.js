/** The resolved sites, probed on the real kernel. */
import { copyFileSync, readlinkSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, until } from "../support/index.js";
import { compiled, functionsProgram, offsetsOf, resolve } from "./support.js";

const countsOf = ({ rows }, key) =>
  Object.fromEntries(rows.map((row) => [String(row.key[key]).split(":").at(-1), row.value]));

kernelTest("aliases count once; namesakes and clones together; pieces not at all", async (box) => {
  const app = functionsProgram();
  const report = await box.json(["run", "-e", `uprobe:${app}:*`, "--", app]);
  const counts = countsOf(report, "event");
  expect(counts).toMatchObject({
    main: 1,
    plain: 10,
    alias: 20,
    namesake: 20,
    cloned: 20,
    split: 10,
  });
  expect((counts.indirect ?? 0) + (counts.implementation ?? 0)).toBe(10);
  expect(Object.keys(counts).filter((name) => /__original|inlined|\./.test(name))).toEqual([]);
});

kernelTest("a return probe on every function leaves the program working", async (box) => {
  const app = functionsProgram();
  const report = await box.json(["run", "-e", `uretprobe:${app}:*`, "--", app]);
  expect(countsOf(report, "event")).toMatchObject({ main: 1, plain: 10 });
});

kernelTest("a function that loops to its first instruction is inexact, and the advice mends that", async (box) => {
  const count = async (flag) => {
    const app = compiled("loop.c", "-Os", flag);
    const { total, caveats } = await box.json(["run", "-e", `uprobe:${app}:drain`, "--", app]);
    return [total, caveats.map(({ code }) => code)];
  };
  expect(await count("-fcf-protection=none")).toEqual([50, ["entry_in_loop"]]);
  expect(await count("-fcf-protection")).toEqual([10, []]);
  expect(await count("-fpatchable-function-entry=1")).toEqual([10, []]);
});

kernelTest("USDT arguments are read from registers, constants and global variables", async (box) => {
  const app = compiled("markers.c", "-O2", "-pie");
  const report = await box.json(["run", "-e", `usdt:${app}:shop:*`, "--by", "arg0", "--", app]);
  expect(countsOf(report, "arg0")).toEqual({ 7: 1, "-3": 1, "-100": 1 });
});

kernelTest("a path through /proc/PID/root names the file of that mount namespace", async (box) => {
  const [inside, outside] = [functionsProgram(), box.path("app")];
  copyFileSync(compiled("names.cpp"), outside);
  const { pid } = box.spawn("unshare", ["--mount", "sh", "-c", 'mount --bind "$0" "$1" && exec cat', inside, outside]);
  await until(() => readlinkSync(`/proc/${pid}/exe`).endsWith("/cat"));
  const path = `/proc/${pid}/root${outside}`;
  expect(resolve(`uprobe:${path}:plain`)).toMatchObject({ path, sites: [{ offset: offsetsOf(inside, "plain")[0] }] });
});
