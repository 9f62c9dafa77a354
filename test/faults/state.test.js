import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { expect } from "vitest";
import { cliTest, hitctlPath, kernelTest, mountsUnder, NOBODY, until } from "../support/index.js";
import { killedAt } from "./killed-at.js";
import { bpf, objectsInBackend, perf, totalOf } from "./subjects.js";

const recordOf = (box, name) => box.path(`state/counters/${name}.json`);
const edit = (path, change) => fs.writeFileSync(path, change(fs.readFileSync(path, "utf8")));
const statesOf = async (box) =>
  (await box.json(["counter", "list"])).counters.map(({ name, state }) => `${name} ${state}`);

for (const subject of [bpf, perf]) {
  /** Makes a counter of each name, with 10 hits. */
  async function counting(box, ...names) {
    const target = await subject.target(box);
    for (const name of names) await box.ok(["counter", "create", name, ...target.rule]);
    await target.hit(10);
    return target;
  }

  kernelTest(`${subject.backend}: on a full or read-only disk changes fail, and counts stay`, async (box) => {
    fs.mkdirSync(box.stateDir);
    execFileSync("mount", ["-t", "tmpfs", "-o", "size=512k,mode=700", "none", box.stateDir]);
    const { rule } = await counting(box, "a", "b");
    expect(() => fs.writeFileSync(box.path("state/filler"), Buffer.alloc(1 << 20))).toThrow("ENOSPC");
    for (const change of [
      ["create", "c", ...rule],
      ["attach", "a", ...rule],
      ["disable", "a"],
    ]) {
      expect(await box.error(["counter", ...change])).toMatchObject({ status: 1, code: "IO_ERROR" });
    }
    await box.ok(["counter", "destroy", "b"]);

    execFileSync("mount", ["--rbind", box.stateDir, box.stateDir]);
    execFileSync("mount", ["-o", "remount,bind,ro", box.stateDir]);
    for (const change of [
      ["create", "c", ...rule],
      ["destroy", "a"],
    ]) {
      expect(await box.error(["counter", ...change])).toMatchObject({ status: 1, code: "IO_ERROR" });
    }
    expect([await statesOf(box), await totalOf(box, "a"), await objectsInBackend(box, subject)]).toEqual([
      ["a enabled"],
      10,
      1,
    ]);
  });

  const options = { programs: ["strace"] };
  kernelTest(`${subject.backend}: a killed attach or disable leaves no wrong count as exact`, options, async (box) => {
    const { rule, hit } = await counting(box, "c");
    const reset = () => box.json(["counter", "aggregate", "c", "--reset"]);
    await killedAt(box, "rename", "counters/c.json.staged", ["counter", "disable", "c"]);
    await hit(10);
    expect(await reset()).toMatchObject({ total: 20, exact: true });
    await killedAt(box, "rename", "counters/c.json.staged", ["counter", "attach", "c", ...rule]);
    await hit(10);
    expect(await reset()).toMatchObject({ total: 20, exact: false, caveats: [{ code: "interrupted" }] });
    await box.error(["counter", "attach", "c", ...rule, "--filter", "nothing"]);
    await hit(10);
    expect(await reset()).toMatchObject({ total: 10, exact: true });
  });

  kernelTest(`${subject.backend}: a damaged record is named, harms no other, and can be destroyed`, async (box) => {
    await counting(box, "altered", "cut", "whole");
    edit(recordOf(box, "altered"), (text) => text.replace('"bitness":64', '"bitness":32'));
    fs.truncateSync(recordOf(box, "cut"), 40);
    expect(await statesOf(box)).toEqual(["altered damaged", "cut damaged", "whole enabled"]);
    expect(await box.error(["counter", "aggregate", "altered"])).toMatchObject({ status: 1, code: "STATE_DAMAGED" });
    await box.ok(["counter", "destroy", "altered", "cut"]);
    expect([await objectsInBackend(box, subject), await totalOf(box, "whole")]).toEqual([1, 10]);
  });
}

kernelTest("state from before a reboot is lost, never 0, and its names are free", async (box) => {
  const target = await bpf.target(box);
  const makers = [
    ["counter", "create", "c", ...target.rule],
    ["notifier", "add", "n", ...target.rule],
  ];
  for (const args of makers) await box.ok(args);
  execFileSync("umount", mountsUnder(box.dir));
  for (const path of [recordOf(box, "c"), recordOf(box, "errors"), box.path("state/notifiers/n.json")]) {
    edit(path, (text) => text.replace(/"boot_id":"[^"]*"/, '"boot_id":"earlier"'));
  }
  expect(await statesOf(box)).toEqual(["c lost", "errors lost"]);
  expect((await box.json(["notifier", "list"])).notifiers[0]).not.toHaveProperty("delivered");
  for (const args of [
    ["counter", "aggregate", "c"],
    ["notifier", "watch", "n"],
  ]) {
    expect(await box.error(args)).toMatchObject({ code: "OBJECT_LOST", message: expect.stringContaining("restarted") });
  }
  for (const args of makers) await box.ok(args);
  await target.hit(10);
  expect([await totalOf(box, "c"), await statesOf(box)]).toEqual([10, ["c enabled", "errors enabled"]]);
});

kernelTest("where the boot id is hidden, objects are not taken for lost", async (box) => {
  const target = await bpf.target(box);
  await box.ok(["counter", "create", "c", ...target.rule]);
  await target.hit(10);
  const hidden = "mount -t tmpfs none /proc/sys/kernel/random && hitctl counter aggregate c --json";
  expect((await box.sh(`unshare -m sh -c '${hidden}'`)).stdout).toContain('"total":10');
});

kernelTest("a change that names a lost counter changes nothing", async (box) => {
  const { rule } = await bpf.target(box);
  await box.ok(["counter", "create", "lost", ...rule]);
  execFileSync("umount", ["-l", ...mountsUnder(box.dir)]);
  await box.ok(["counter", "create", "c", ...rule]);
  const before = await box.json(["counter", "list"]);
  expect((await box.error(["counter", "disable", "c", "lost"])).code).toBe("OBJECT_LOST");
  expect((await box.error(["counter", "detach", "lost", "--all"])).code).toBe("OBJECT_LOST");
  expect(await box.json(["counter", "list"])).toEqual(before);
});

kernelTest("a counter that is pinned under another HITCTL_BPFFS keeps its name", async (box) => {
  execFileSync("mount", ["--mkdir", "-t", "bpf", "none", box.path("pins")]);
  const env = { HITCTL_BPFFS: box.path("pins") };
  await box.ok(["counter", "create", "c", "--size", "1"], { env });
  for (const verb of ["destroy", "create"]) {
    expect(await box.error(["counter", verb, "c"])).toMatchObject({
      code: "IN_USE",
      hint: `set it to ${env.HITCTL_BPFFS}`,
    });
  }
  await box.ok(["counter", "destroy", "c"], { env });
});

kernelTest("objects that are pinned in another mount namespace keep their names until it ends", async (box) => {
  const { rule } = await bpf.target(box);
  const script = '"$0" counter create c "$@" && "$0" notifier add n "$@" && echo ready && exec cat';
  const keeper = box.spawn("unshare", ["--mount", "sh", "-c", script, hitctlPath, ...rule]);
  await until(() => keeper.output.stdout.includes("ready"));
  const refusal = { code: "IN_USE", hint: expect.stringContaining(fs.readlinkSync(`/proc/${keeper.pid}/ns/mnt`)) };
  for (const command of ["counter destroy c", "counter create c", "notifier remove --all"]) {
    expect(await box.error(command.split(" ")), command).toMatchObject(refusal);
  }
  const inside = await box.spawn("nsenter", ["-m", "-t", keeper.pid, hitctlPath, "notifier", "remove", "n"]).done;
  expect(inside.status).toBe(0);

  keeper.stdin.end();
  await until(async () => (await box.run(["counter", "destroy", "--all"])).status === 0);
  expect(await statesOf(box)).toEqual([]);
});

kernelTest("a destroy that lacks the privilege to finish is finished by the next command", async (box) => {
  await box.ok(["counter", "create", "c", "--size", "1"]);
  const args = ["--bounding-set=-sys_admin", hitctlPath, "counter", "destroy", "c"];
  expect((await box.spawn("setpriv", args).done).stderr).toContain("PERMISSION_DENIED");
  expect([await statesOf(box), mountsUnder(box.dir)]).toEqual([[], []]);
});

kernelTest("a record of a newer format is left alone, even by recovery", async (box) => {
  const target = await bpf.target(box);
  await box.ok(["counter", "create", "c", ...target.rule]);
  await target.hit(10);
  edit(recordOf(box, "c"), (text) => text.replace('"format":1', '"format":2'));
  for (const verb of ["read", "create", "destroy"])
    expect((await box.error(["counter", verb, "c"])).code).toBe("NEWER_FORMAT");
  fs.writeFileSync(box.path("state/changing/bpf"), "");
  expect((await box.error(["counter", "list"])).code).toBe("NEWER_FORMAT");
  edit(recordOf(box, "c"), (text) => text.replace('"format":2', '"format":1'));
  expect(await totalOf(box, "c")).toBe(10);
});

kernelTest("another user can neither read, clear nor stop root's objects", async (box) => {
  fs.mkdirSync(box.stateDir, { mode: 0o755 });
  const target = await perf.target(box);
  await box.ok(["counter", "create", "c", ...target.rule]);
  await target.hit(10);
  const other = { uid: NOBODY, gid: NOBODY };
  for (const args of [
    ["counter", "read", "c"],
    ["counter", "clear", "c"],
    ["holder", "stop"],
  ]) {
    expect(await box.error(args, other)).toMatchObject({ status: 1, code: "PERMISSION_DENIED" });
  }
  expect(fs.readdirSync(box.stateDir).filter((name) => fs.statSync(box.path("state", name)).mode & 0o077)).toEqual([]);
  expect(await totalOf(box, "c")).toBe(10);
});

kernelTest("root refuses a state directory of which another user could have planted any part", async (box) => {
  const directory = (name, mode, owner = 0) => {
    fs.mkdirSync(box.path(name));
    fs.chmodSync(box.path(name), mode);
    fs.chownSync(box.path(name), owner, owner);
  };
  const link = (name) => {
    fs.symlinkSync(box.path("precious"), box.path(name));
    fs.lchownSync(box.path(name), NOBODY, NOBODY);
  };
  directory("precious", 0o700);
  directory("sticky", 0o1777);
  link("sticky/link");
  directory("theirs", 0o700, NOBODY);
  directory("open", 0o777);
  directory("inner-link", 0o700);
  link("inner-link/locks");
  directory("inner-directory", 0o700);
  directory("inner-directory/locks", 0o700, NOBODY);
  for (const name of [
    "sticky",
    "sticky/link",
    "sticky/link/x",
    "theirs",
    "theirs/x",
    "open/x",
    "inner-link",
    "inner-directory",
  ]) {
    const refusal = await box.error(["counter", "create", "c"], { env: { HITCTL_STATE_DIR: box.path(name) } });
    expect(refusal, name).toMatchObject({ status: 1, code: "STATE_UNSAFE" });
  }
  expect(["precious", "theirs", "open"].flatMap((name) => fs.readdirSync(box.path(name)))).toEqual([]);
});

cliTest(
  "a user's state goes under their own XDG_RUNTIME_DIR, or else the temporary directory",
  { unprivileged: true },
  async (box) => {
    const pathWith = async (XDG_RUNTIME_DIR) => {
      const env = { HITCTL_STATE_DIR: "", TMPDIR: box.dir, XDG_RUNTIME_DIR };
      return (await box.json(["doctor", "--backend", "ptrace"], { env })).state.path;
    };
    expect(await pathWith(box.dir)).toBe(box.path("hitctl"));
    expect(await pathWith("/")).toBe(box.path(`hitctl-${box.identity.uid ?? process.getuid()}`));
  },
);
