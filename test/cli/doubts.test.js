/** A doubt that one read has seen outlasts its evidence. */
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { expect } from "vitest";
import { caveatsOf } from "../kernel/puppet.js";
import { jsonLines, kernelTest, onDemand, until, workload } from "../support/index.js";

/** A program to probe. A rebuild is evidence of missed hits for as long as the new file is there. */
async function probedProgram(box, name = "app") {
  const path = box.path(name);
  function build() {
    copyFileSync(workload("hits"), `${path}.new`);
    renameSync(`${path}.new`, path);
  }
  build();
  const { pid } = await onDemand(box);
  return { rule: ["-e", `uprobe:${path}:main`, "--pid", pid], rebuild: build, remove: () => rmSync(path) };
}

const aggregate = async (box, ...flags) => caveatsOf(await box.json(["counter", "aggregate", "c", ...flags]));

kernelTest("a counter keeps the doubt that a scrape saw, until all of it is reset", async (box) => {
  const [first, second] = [await probedProgram(box, "app1"), await probedProgram(box, "app2")];
  await box.ok(["counter", "create", "c", ...first.rule]);
  await box.ok(["counter", "attach", "c", ...second.rule]);
  first.rebuild();
  await box.ok(["export"]);
  first.remove();
  expect(await box.json(["counter", "read", "c"])).toMatchObject({ exact: false, caveats: [{ code: "file_changed" }] });
  second.rebuild();
  const both = ["file_changed", "file_changed"];
  expect(await aggregate(box, "--reset", "--key", "*")).toEqual(both);
  second.remove();
  await box.ok(["counter", "detach", "c", "--all"]);
  expect([await aggregate(box, "--reset"), await aggregate(box)]).toEqual([both, []]);
});

kernelTest("a doubt whose cause outlasts a reset concerns the new counts too", async (box) => {
  const { rule, rebuild, remove } = await probedProgram(box);
  await box.ok(["counter", "create", "c", ...rule]);
  rebuild();
  await box.ok(["counter", "clear", "c"]);
  remove();
  expect([await aggregate(box, "--reset"), await aggregate(box)]).toEqual([["file_changed"], []]);
});

kernelTest("a notifier keeps the doubts that a listing or a running watch saw", async (box) => {
  const [listed, watched] = [await probedProgram(box, "listed"), await probedProgram(box, "watched")];
  await box.ok(["notifier", "add", "listed", ...listed.rule]);
  await box.ok(["notifier", "add", "watched", ...watched.rule]);
  const doubted = { exact: false, caveats: [{ code: "file_changed" }] };
  listed.rebuild();
  await box.ok(["notifier", "list"]);
  listed.remove();
  const { stdout } = await box.ok(["notifier", "watch", "listed", "--drain", "--json"]);
  expect(jsonLines(stdout).at(-1)).toMatchObject(doubted);

  const watcher = box.start(["notifier", "watch", "watched", "--json"]);
  watched.rebuild();
  await until(async () => (await box.sh("grep -q file_changed state/notifiers/watched.json")).status === 0);
  watched.remove();
  watcher.kill("SIGTERM");
  expect(jsonLines((await watcher.done).stdout).at(-1)).toMatchObject(doubted);
  expect((await box.json(["notifier", "list"])).notifiers).toMatchObject([doubted, doubted]);
});

kernelTest("a read that cannot store its doubt still gives it", async (box) => {
  mkdirSync(box.stateDir);
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=512k,mode=700", "none", box.stateDir]);
  const { rule, rebuild } = await probedProgram(box);
  await box.ok(["counter", "create", "c", ...rule]);
  await box.ok(["notifier", "add", "n", ...rule]);
  rebuild();
  execFileSync("mount", ["--rbind", box.stateDir, box.stateDir]);
  execFileSync("mount", ["-o", "remount,bind,ro", box.stateDir]);
  expect(await aggregate(box)).toEqual(["file_changed"]);
  expect(caveatsOf((await box.json(["notifier", "list"])).notifiers[0])).toEqual(["file_changed"]);
});
