import { mkdirSync, readFileSync, realpathSync, rmdirSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { jsonLines, hostTest, kernelTest } from "../support/index.js";
import {
  addressesWithoutLength,
  cut,
  expectOfBuffers,
  labelled,
  play,
  program,
  sorted,
  valueTests,
} from "./values-cases.js";

valueTests("bpf", kernelTest, hostTest);

hostTest("a user probe has them too, and no length for an address", (box) =>
  expectOfBuffers(box, "bpf", "sockaddr(arg1)", addressesWithoutLength, `uprobe:${program()}:take`),
);

hostTest("a tracepoint's address may be the process's", (box) => {
  const cases = [...addressesWithoutLength.slice(0, 3), [Buffer.from("\x01\0/abc"), "/a", 4]];
  return expectOfBuffers(box, "bpf", "sockaddr(uservaddr)", cases, "tracepoint:syscalls:sys_enter_connect", "fd");
});

kernelTest("a kernel function's address is the kernel's", { guest: true }, async (box) => {
  const rule = { probes: ["kprobe:unix_stream_connect"], by: "sockaddr(arg1),exe", scene: ["deferred"] };
  expect((await play(box, "bpf", rule)).keys).toEqual([["sock", program()]]);
});

kernelTest("a kernel thread has no program", { guest: true }, async (box) => {
  const rule = ["-e", "tracepoint:workqueue:workqueue_execute_start", "--by", "exe,cmdline", "-a", "--duration", "2s"];
  expect((await box.json(["stat", ...rule])).rows.map(({ key }) => key)).toEqual([{ exe: null, cmdline: null }]);
});

kernelTest("name(cgroup) is the path at the hit", async (box, context) => {
  const mount = /^\S+ (\S+) cgroup2 /m.exec(readFileSync("/proc/self/mounts", "utf8"))?.[1];
  if (!mount) context.skip("needs a cgroup2 mount");
  const paths = [`/hitctl-values-${process.pid}`];
  for (const name of ["web.service", "n".repeat(250)]) paths.push(`${paths.at(-1)}/${name}`);
  for (const path of paths) mkdirSync(mount + path);
  onTestFinished(() => paths.toReversed().forEach((path) => rmdirSync(mount + path)));
  const { values } = await labelled(
    box,
    "bpf",
    "name(cgroup)",
    "cgroups",
    ...[...paths, "/"].map((path) => mount + path),
  );
  expect(Object.values(values)).toEqual([paths[0], paths[1], cut(paths[2]), "/"]);
});

kernelTest("every value fits in one rule on calls of many shapes", async (box) => {
  const by = "path(arg0),peer(arg0),sockaddr(arg1),str(arg1, arg2),cmdline,exe";
  const flags = ["--filter", 'path(arg0) == "*/file" && cmdline == "*defer*d" && name(cgroup) == "/*"'];
  const probes = ["write", "pread64", "connect", "accept4", "close", "sendto", "ioctl"].map(
    (name) => `syscall:${name}`,
  );
  const { keys } = await play(box, "bpf", { probes, by, flags, scene: ["deferred"] });
  const [file, cmdline] = [`${realpathSync(box.dir)}/file`, `${program()} deferred`];
  const expected = [
    [file, null, `AF_${Buffer.from("wr").readUInt16LE()}`, "written", cmdline, program()],
    [file, null, null, null, cmdline, program()],
  ];
  expect(sorted(keys)).toEqual(sorted(expected));
});

hostTest("coalesced rules and a notifier keep a deferred call's values", async (box) => {
  const shell = box.spawn("sh", ["-c", `read go; exec ${program()} deferred`]);
  const target = ["--pid", shell.pid];
  await box.ok(["counter", "create", "c", "--by", "path(arg0),exe", "--coalesce-hits"]);
  const attach = (probe, filter) => box.ok(["counter", "attach", "c", "-e", probe, "--filter", filter, ...target]);
  await attach("syscall:renameat2", 'cmdline == "* deferred"');
  await attach("syscall:renameat2", 'newname == "*new"');
  await attach("syscall:write", 'str(buf, 5) == "writt"');
  await box.ok([
    "notifier",
    "add",
    "n",
    "-e",
    "syscall:connect",
    "--capture",
    "sockaddr(uservaddr),path(fd)",
    ...target,
  ]);
  shell.stdin.end("\n");
  await shell.done;
  const { rows } = await box.json(["counter", "aggregate", "c"]);
  const expected = ["old", "file"].map((name) => [`${realpathSync(box.dir)}/${name}`, program(), 1]);
  expect(sorted(rows.map(({ key, value }) => [...Object.values(key), value]))).toEqual(sorted(expected));
  const lines = jsonLines((await box.ok(["notifier", "watch", "n", "--drain", "--json"])).stdout);
  expect(lines.flatMap(({ captures }) => (captures ? Object.values(captures) : []))).toEqual(["sock", "socket"]);
});
