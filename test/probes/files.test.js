/** Which file a probe goes on, and what a result says when the scope ran another. */
import { writeFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, until } from "../support/index.js";
import { count, shell, source, summary } from "./support.js";

const [work, caller] = [source("work.c"), source("caller.c")];
const library = (path, flags = "") => `mkdir -p $(dirname ${path}) && cc -O2 -shared -fPIC ${flags} ${work} -o ${path}`;
const twoCopies = `${library("a/libwork.so")} && cp -r a b && cc ${caller} -La -lwork -o app && cc -DLOADS ${caller} -o loader`;
const PROBE = "uprobe:libwork:work";

/** Starts a program that waits before its calls; the result lets it go on, and waits for its end. */
async function waiting(box, script) {
  const child = box.spawn("sh", ["-c", `exec ${script}`], { env: { WAIT: "1" } });
  await until(() => child.output.stdout.includes("ready"));
  return { pid: child.pid, finish: () => (child.stdin.end("\n"), child.done) };
}

const read = async (box, ...flags) => summary(await box.json(["counter", "aggregate", "c", ...flags]));

kernelTest("a short name means the copy that the command loads, however it finds it", async (box) => {
  await shell(box, `${twoCopies} && cc ${caller} -Lb -lwork -Wl,--disable-new-dtags,-rpath,'$ORIGIN/b' -o bundled`);
  const onPath = { env: { LD_LIBRARY_PATH: box.path("a") } };
  expect(summary(await box.json(["run", "-e", PROBE, "--", "./bundled"], onPath))).toEqual([100]);
  expect(summary(await count(box, PROBE, "./app; LD_LIBRARY_PATH=b ./app; ./bundled", onPath))).toEqual([300]);
  expect(summary(await count(box, PROBE, "for i in 1 2 3 4; do ./loader b/libwork.so & done; wait"))).toEqual([400]);

  await shell(box, "cp a/libwork.so libwork-0a1b2c3d.so.1.2");
  const wheel = await box.json([
    "run",
    "-e",
    PROBE,
    "--filter",
    "arg0 < 10",
    "--by",
    "arg0",
    "--",
    "./loader",
    "./libwork-0a1b2c3d.so.1.2",
  ]);
  expect([wheel.rows.length, ...summary(wheel)]).toEqual([10, 10]);
});

kernelTest("a short name means the program behind a wrapper script", async (box) => {
  await shell(box, `mkdir bin real && cc ${caller} ${work} -o real/tool3.12`);
  writeFileSync(box.path("bin/tool3"), "#!/bin/sh\nexec real/tool3.12\n", { mode: 0o755 });
  const env = { PATH: `${box.path("bin")}:${process.env.PATH}` };
  expect(summary(await count(box, "uprobe:tool3:work", "tool3", { env }))).toEqual([100]);
});

kernelTest("a library that never comes is an error, and one that never runs gets a note", async (box) => {
  await shell(box, twoCopies);
  expect(await box.error(["run", "-e", PROBE, "--", "true"])).toMatchObject({ status: 125, code: "NO_SUCH_FILE" });
  const misspelt = ["run", "-e", "uprobe:libwork:wrok", "--", "./loader", "a/libwork.so"];
  expect(await box.error(misspelt)).toMatchObject({ status: 125, code: "NO_SUCH_PROBE" });
  const unused = await count(box, "uprobe:a/libwork.so:work", "true");
  expect([unused.exact, ...summary(unused)]).toEqual([true, 0, "file_unused"]);
});

kernelTest("a path means one file, and a result names another of its name that ran", async (box) => {
  await shell(box, twoCopies);
  const result = await count(box, "uprobe:a/libwork.so:work", "./loader a/libwork.so; ./loader b/libwork.so; rm -r b");
  expect([result.exact, ...summary(result)]).toEqual([false, 100, "other_copy"]);
  expect(result.caveats[0].message).toContain(box.path("b/libwork.so"));
  await shell(box, `mkdir c && cc ${source("mapper.c")} -o c/loader`);
  expect(summary(await count(box, "uprobe:./loader:_start", "./loader a/libwork.so; c/loader app"))).toEqual([
    1,
    "other_copy",
  ]);
  await shell(box, `cc ${caller} ${work} -o own && mv c/loader c/own`);
  expect(summary(await count(box, "uprobe:./own:work", "./own; c/own app"))).toEqual([100]);
});

kernelTest(
  "a program that is rebuilt, or copied up in an overlay, still counts",
  { programs: ["unshare"] },
  async (box) => {
    await shell(box, `cc -O2 ${caller} ${work} -o app && mkdir lower upper scratch merged && cp app lower/`);
    const rebuild = `./app; cc -O0 ${caller} ${work} -o new; mv new app; ./app; rm app`;
    expect(summary(await count(box, "uprobe:./app:work", rebuild))).toEqual([200]);
    const mount =
      "mount -t tmpfs t upper && mkdir upper/u upper/w && mount -t overlay o -o lowerdir=lower,upperdir=upper/u,workdir=upper/w merged";
    const run = `hitctl run --json -e uprobe:merged/app:work -- sh -c "merged/app; chmod +x merged/app; merged/app"`;
    expect(summary(JSON.parse(await shell(box, `unshare -m sh -c '${mount} && ${run}'`)))).toEqual([200]);
  },
);

kernelTest("a file that is written over, or mapped shared, makes the result inexact", async (box) => {
  await shell(box, `cc -O2 ${caller} ${work} -o app && cc ${source("mapper.c")} -o mapper`);
  expect(summary(await count(box, "uprobe:./app:work", "./mapper app"))).toEqual([0, "not_placed"]);
  const touched = await count(box, "uprobe:./app:work", "touch -d tomorrow app; ./app");
  expect(summary(touched)).toEqual([100, "file_changed"]);
});

kernelTest("a program or library with its own copy of the function is named", async (box) => {
  await shell(
    box,
    `${twoCopies} && ${library("./libmine.so")} && cc ${caller} ${work} -Wl,--no-as-needed -La -lwork -o own`,
  );
  const env = { LD_LIBRARY_PATH: box.path("a") };
  for (const [command, file] of [
    ["./own", "own"],
    ["LD_PRELOAD=./libmine.so ./app", "libmine.so"],
  ]) {
    const result = await count(box, PROBE, command, { env });
    expect(summary(result)).toEqual([0, "other_copy"]);
    expect(result.caveats[0].message).toContain(`${box.path(file)} has its own work`);
  }
  const withProbeOn = async (name) =>
    summary(await box.json(["run", "-e", PROBE, "-e", `uprobe:./own:${name}`, "--", "./own"], { env }));
  expect([await withProbeOn("main"), await withProbeOn("work")]).toEqual([[1, "other_copy"], [100]]);
});

kernelTest(
  "a process that a debugger traces is not stopped, and its copy is named",
  { programs: ["strace"] },
  async (box) => {
    await shell(box, twoCopies);
    const result = await count(box, PROBE, "strace -o /dev/null ./loader b/libwork.so", {
      env: { LD_LIBRARY_PATH: "a" },
    });
    expect(summary(result).slice(0, 2)).toEqual([0, "other_copy"]);
  },
);

for (const linker of ["bfd", "lld", "mold"]) {
  kernelTest(`semaphores are raised in programs and libraries that ${linker} linked`, async (box) => {
    const flags = `-DMARKER -fuse-ld=${linker}`;
    await shell(
      box,
      `${library("./libwork.so", flags)} && cc -O2 ${flags} ${caller} ${work} -o app && cc -DLOADS ${caller} -o loader`,
    );
    expect(summary(await count(box, "usdt:./app:work:tick", "./app; ./app"))).toEqual([200]);
    expect(summary(await count(box, "usdt:./libwork.so:work:tick", "./loader ./libwork.so"))).toEqual([100]);

    const countIn = async (script) => {
      const { pid, finish } = await waiting(box, script);
      await box.ok(["counter", "create", "c", "--pid", pid, "-e", "usdt:./app:work:tick"]);
      await finish();
      return read(box).finally(() => box.ok(["counter", "destroy", "c"]));
    };
    expect(await countIn("./app")).toEqual([100, "target_gone"]);
    const startedLater = await countIn("sh -c 'echo ready; read line; ./app'");
    expect(startedLater).toEqual(linker === "bfd" ? [100, "target_gone"] : [0, "not_placed", "target_gone"]);
  });
}

kernelTest("a counter on a pid probes that process's own copy, in a container or deleted", async (box) => {
  await shell(box, twoCopies);
  const env = { LD_LIBRARY_PATH: box.path("a") };
  const scripts = ["unshare -m sh -c 'mount --bind b a && LD_LIBRARY_PATH=a exec ./app'", "./loader b/libwork.so"];
  for (const script of scripts) {
    const { pid, finish } = await waiting(box, script);
    if (script.startsWith("./loader")) await shell(box, "rm -r b");
    await box.ok(["counter", "create", "c", "--pid", pid, "-e", PROBE], { env });
    await finish();
    expect(await read(box)).toEqual([100, "target_gone"]);
    await box.ok(["counter", "destroy", "c"]);
  }
});

kernelTest(
  "a counter's doubt outlasts the file and the rule, and a reset only while the file still runs",
  async (box) => {
    await shell(box, twoCopies);
    const parent = box.spawn("sh", [], { env: { WAIT: "1" } });
    await box.ok(["counter", "create", "c", "--pid", parent.pid, "-e", "uprobe:a/libwork.so:work"]);
    await shell(box, "mkfifo go");
    parent.stdin.write("./loader b/libwork.so <>go; echo ended\n");
    await until(() => parent.output.stdout.includes("ready"));
    expect(await read(box, "--reset")).toEqual([0, "other_copy"]);
    await shell(box, "rm -r b; echo >go");
    await until(() => parent.output.stdout.includes("ended"));
    expect(await read(box, "--reset")).toEqual([0, "other_copy"]);
    expect(await read(box)).toEqual([0]);

    parent.stdin.end("cp -r a b; ./loader b/libwork.so </dev/null; rm -r b\n");
    await parent.done;
    await box.ok(["counter", "detach", "c", "--token", "1"]);
    expect(await read(box, "--reset")).toEqual([0, "other_copy"]);
    expect(await read(box)).toEqual([0]);
  },
);

kernelTest("code that is linked as writable takes no probe, and the result says so", async (box) => {
  await shell(
    box,
    `cc -O2 -c ${work} && objcopy --rename-section .text=.wx,alloc,load,code,contents work.o && cc ${caller} work.o -o app`,
  );
  expect(summary(await count(box, "uprobe:./app:work", "./app"))).toEqual([0, "not_placed"]);
});

kernelTest("a container's debug file is found in its own root", { programs: ["unshare"] }, async (box) => {
  await shell(
    box,
    `cc -O2 -g ${caller} ${work} -o app && mkdir debug .debug && objcopy --only-keep-debug app debug/app.debug`,
  );
  await shell(box, `objcopy -S --add-gnu-debuglink=debug/app.debug app`);
  const { pid, finish } = await waiting(box, `unshare -m sh -c 'mount --bind debug .debug && exec ./app'`);
  await box.ok(["counter", "create", "c", "--pid", pid, "-e", "uprobe:./app:work"]);
  await finish();
  expect(await read(box)).toEqual([100, "target_gone"]);
});
