/** What differs in arm64's system calls: a fork's return, and the calls of 32-bit Arm programs. */
import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { valuesOf } from "../../kernel/puppet.js";
import { kernelTest } from "../../support/index.js";

kernelTest("bpf, ptrace and strace agree on a shell that runs SQLite", async (box) => {
  const program = ["sh", "-c", "sqlite3 db 'create table t(a); insert into t values (1)'; rm db"];
  // The loader trims a mapping or not, by where it happens to fall.
  const probes = ["-e", "syscall:*", "-e", "syscall-exit:*", "--filter", 'event != "*:munmap"'];
  const [bpf, ptrace] = [await count("bpf"), await count("ptrace")];
  async function count(backend) {
    const result = await box.json(["run", "--backend", backend, ...probes, "--", ...program]);
    expect(result.caveats).toEqual([]);
    return valuesOf(result);
  }
  expect(ptrace).toEqual(bpf);

  await box.spawn("strace", ["-fc", "-U", "name,calls", "-o", "calls", ...program], { input: "" }).done;
  const lines = [...readFileSync(box.path("calls"), "utf8").matchAll(/^(?!total|munmap|execve)(\w+) +(\d+)$/gm)];
  expect(lines.length).toBeGreaterThan(20);
  expect(bpf).toMatchObject(Object.fromEntries(lines.map(([, name, calls]) => [`syscall:${name}`, Number(calls)])));
});

/** A 32-bit Arm executable that makes each `[number, firstArgument]` call. The guest's compiler cannot make one. */
function armProgram(calls) {
  const [BASE, HEADERS] = [0x10000, 52 + 32];
  const [MOV_R0, MOV_R7, SVC] = [0xe3a00000, 0xe3a07000, 0xef000000];
  const code = calls.flatMap(([number, argument]) => [MOV_R0 + argument, MOV_R7 + number, SVC]);
  const size = HEADERS + 4 * code.length;
  const halves = (low, high) => high * 0x10000 + low;
  const identity = [0x464c457f, 0x010101, 0, 0];
  const header = [halves(2, 40), 1, BASE + HEADERS, 52, 0, 0x05000000, halves(52, 32), 1, 0];
  const segment = [1, 0, BASE, BASE, size, size, 5, 0x10000];
  return Uint32Array.from([...identity, ...header, ...segment, ...code]);
}

kernelTest("a 32-bit program's calls have their own names, or are said to be missed", async (box) => {
  // On arm64 itself, 64 is write, 41 is pivot_root and 248 is nothing.
  const [GETPPID, DUP, EXIT_GROUP] = [64, 41, 248];
  const calls = [GETPPID, GETPPID, GETPPID, DUP, EXIT_GROUP].map((number) => [number, number === DUP ? 2 : 0]);
  writeFileSync(box.path("old"), armProgram(calls), { mode: 0o755 });

  const all = await box.json(["run", "-e", "syscall:*", "--", "./old"]);
  expect([valuesOf(all), all.exact]).toEqual([
    { "syscall:getppid": 3, "syscall:dup": 1, "syscall:exit_group": 1 },
    true,
  ]);
  expect(valuesOf(await box.json(["run", "-e", "syscall-exit:dup", "--by", "fildes,ret", "--", "./old"]))).toEqual({
    "2,3": 1,
  });

  const traced = await box.json(["run", "--backend", "ptrace", "-e", "syscall:*", "--", "./old"]);
  expect([traced.total, traced.caveats.map(({ code }) => code)]).toEqual([0, ["not_followed"]]);
});
