import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { describeType } from "../../src/query/event.ts";
import { parseProbe } from "../../src/query/probe.ts";
import { syscallEvents, syscallNames } from "../../src/query/syscall-events.ts";
import { cliTest, kernelTest, skipBecause } from "../support/index.js";

const events = (text, architecture = "x64") => syscallEvents(parseProbe(text), architecture);
const variant = (text, abi, architecture) => events(text, architecture).find((event) => event.abi === abi);
const spelled = (fields) => fields.map(({ name, type, source }) => `${name} ${describeType(type)} ${source}`);

function numbersIn(header) {
  const macros = execFileSync("cc", ["-E", "-dM", "-"], { input: `#include <${header}>`, encoding: "utf8" });
  const definitions = [...macros.matchAll(/^#define __NR_(\w+) (\d+)$/gm)];
  return definitions
    .filter(([, name]) => !/^(syscalls|arch_specific_syscall)$/.test(name))
    .map(([, name, number]) => [name, Number(number)]);
}

describe.skipIf(process.arch !== "x64")("numbers", () => {
  test.each([
    ["asm/unistd_64.h", "x64", "native"],
    ["asm/unistd_32.h", "x64", "compat"],
    ["asm-generic/unistd.h", "arm64", "native"],
  ])("agree with %s", (header, architecture, abi) => {
    const expected = numbersIn(header);
    const ours = events("syscall:*", architecture).filter((event) => event.abi === abi);
    expect(expected.length).toBeGreaterThan(250);
    expect(Object.fromEntries(ours.map(({ shortName, number }) => [shortName, number]))).toMatchObject(
      Object.fromEntries(expected),
    );
    expect(new Set(ours.map(({ number }) => number)).size).toBe(ours.length);
  });
});

kernelTest("every call of the running kernel has a name and as many arguments", async (box, context) => {
  const script = "mkdir tracefs && mount -t tracefs none tracefs && cat tracefs/events/syscalls/sys_enter_*/format";
  const { status, stdout } = await box.spawn("unshare", ["--mount", "sh", "-c", script]).done;
  if (status !== 0) skipBecause(context, "needs tracefs with system call events");
  const formats = stdout.split("name: sys_enter_").slice(1);
  expect(formats.length).toBeGreaterThan(250);
  for (const format of formats) {
    const [kernelName] = format.split("\n", 1);
    const name = { sendfile64: "sendfile", umount: "umount2" }[kernelName] ?? kernelName;
    const declared = format.split("__syscall_nr")[1].match(/field:(?!__data_loc)/g) ?? [];
    const fields = variant(`syscall:${name}`, "native", process.arch)?.fields;
    expect([name, fields?.filter(({ source }) => typeof source === "number").length]).toEqual([name, declared.length]);
  }
});

test("arguments have the kernel's names and types, and the other registers are signed words", () => {
  const openat = variant("syscall:openat", "native");
  expect(openat).toMatchObject({
    name: "syscall:openat",
    provider: "syscall",
    shortName: "openat",
    number: 257,
    ret: undefined,
  });
  expect(spelled(openat.fields)).toEqual([
    "dfd i32 0",
    "filename string 1",
    "flags i32 2",
    "mode u16 3",
    "syscall_nr i32 nr",
  ]);
  expect(spelled(openat.args).slice(3)).toEqual(["mode u16 3", "arg4 i64 4", "arg5 i64 5"]);
});

test.each([
  ["write", "buf"],
  ["readlink", "buf"],
  ["getcwd", "buf"],
  ["sethostname", "name"],
  ["listxattr", "list"],
  ["mq_timedsend", "u_msg_ptr"],
  ["execve", "argv"],
])("%s's %s is an address, not a string", (call, name) => {
  const field = variant(`syscall:${call}`, "native").fields.find((candidate) => candidate.name === name);
  expect(describeType(field.type)).toBe("address");
});

test("an exit has the arguments and a result as wide as its ABI", () => {
  const [native, compat] = events("syscall-exit:read");
  expect(spelled(native.fields)).toEqual([
    "fd u32 0",
    "buf address 1",
    "count u64 2",
    "ret i64 ret",
    "syscall_nr i32 nr",
  ]);
  expect(spelled([native.ret, compat.ret, ...compat.args.slice(2, 4)])).toEqual([
    "ret i64 ret",
    "ret i32 ret",
    "count u32 2",
    "arg3 i32 3",
  ]);
  expect(compat.args[1].type.bits).toBe(32);
});

test("32-bit calls have their own arguments", () => {
  const compat = (name) => spelled(variant(`syscall:${name}`, "compat").fields);
  expect(compat("pread64").slice(3, 6)).toEqual(["poslo u32 3", "poshi u32 4", "pos i64 unavailable"]);
  expect(compat("mmap").slice(0, 3)).toEqual(["arg address 0", "addr u64 unavailable", "len u64 unavailable"]);
  expect(compat("mmap2")).toContain("len u32 1");
  expect(compat("clone").slice(3, 5)).toEqual(["tls u32 3", "child_tidptr address 4"]);
  expect([compat("setuid")[0], compat("setuid32")[0]]).toEqual(["uid u16 0", "uid u32 0"]);
  expect(spelled(variant("syscall:pread64", "compat", "arm64").fields).slice(4, 6)).toEqual([
    "poslo u32 4",
    "poshi u32 5",
  ]);
  expect(variant("syscall:clone", "native", "arm64").args[3].name).toBe("tls");
});

test.each(["x64", "arm64"])(
  "a compat event on %s has every field of the native one, and no wider register",
  (architecture) => {
    const all = events("syscall:*", architecture);
    for (const compat of all.filter(({ abi }) => abi === "compat")) {
      const native = all.find(({ name, abi }) => name === compat.name && abi === "native");
      expect(compat.fields.map(({ name }) => name)).toEqual(
        expect.arrayContaining(native?.fields.map(({ name }) => name) ?? []),
      );
      expect(compat.args.map(({ type }) => (type.bits ?? 32) <= 32)).toEqual(Array(6).fill(true));
    }
  },
);

test("every call that open* matches has a filename", () => {
  const sources = events("syscall-exit:open*").map(
    ({ fields }) => fields.find(({ name }) => name === "filename")?.source,
  );
  expect(new Set(sources)).toEqual(new Set([0, 1, "unavailable"]));
});

test("names match by glob, by the kernel's spelling, and as unknown", () => {
  const found = (text, architecture) =>
    events(text, architecture).map(({ shortName, number }) => `${shortName} ${number}`);
  expect(found("syscall:f*sync")).toEqual(["fdatasync 75", "fsync 74", "fdatasync 148", "fsync 118"]);
  expect(found("syscall:newfstat")).toEqual(["fstat 5", "fstat 108"]);
  expect(found("syscall:unk*")).toEqual(["unknown undefined", "unknown undefined"]);
  expect(found("syscall:open", "arm64")).toEqual(["open 5"]);
  expect(syscallNames("x64")).toEqual(expect.arrayContaining(["open", "socketcall", "unknown"]));
  expect(syscallNames("arm64")).not.toContain("socketcall");
});

cliTest("a call that only 32-bit programs have gets a notice", async (box) => {
  const said = async (...words) => (await box.ok(["run", ...words, "--", "true"])).stderr;
  const notice = "only 32-bit programs have syscall:mmap2;";
  expect(await said("-e", "syscall:mmap2")).toContain(notice);
  expect(await said("-e", "syscall:mmap2", "--by", "comm")).toContain(notice);
  expect(await said("-e", "syscall:mmap", "-e", "syscall:*32")).not.toContain("32-bit");
});
