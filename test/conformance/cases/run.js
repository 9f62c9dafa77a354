import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { workload } from "../../support/index.js";
import { counts } from "../subject.js";

const getppid = ["-e", "syscall:getppid"];
const writes = ["-e", "syscall:write"];

const firstAllowedCpu = () => Number(/^Cpus_allowed_list:\s*(\d+)/m.exec(readFileSync("/proc/self/status", "utf8"))[1]);

export const runCases = {
  async "run: every call from the exec on"(subject) {
    const report = await subject.run([], [], { program: workload("bare") });
    expect(counts(report)).toEqual({ "syscall:getppid": 3, "syscall:getuid": 1, "syscall:exit_group": 1 });
    expect(report).toMatchObject({ total: 5, dropped: 0, workload: { exit_code: 0, signal: null } });
  },

  async "run: the first execve and exit_group have no return"(subject) {
    const report = await subject.run(
      ["-e", "syscall-exit:exe*", "-e", "syscall-exit:exit*", "-e", "syscall-exit:getuid"],
      [],
      {
        program: workload("bare"),
      },
    );
    expect(counts(report)).toEqual({ "syscall-exit:getuid": 1 });
  },

  async "run: threads, with probes that overlap"(subject) {
    const report = await subject.run([...getppid, "-e", "syscall:getpp*"], ["threads"]);
    expect(counts(report)).toEqual({ "syscall:getppid": 500 });
  },

  async "run: children and grandchildren"(subject) {
    const probes = [...getppid, "-e", "syscall:clone", "-e", "syscall-exit:clone", "-e", "syscall-exit:execve"];
    expect(counts(await subject.run(probes, ["tree"]))).toEqual({
      "syscall:getppid": 111,
      "syscall:clone": 2,
      // Only x86-64's kernel reports the return in the child.
      "syscall-exit:clone": process.arch === "x64" ? 4 : 2,
      "syscall-exit:execve": 1,
    });
  },

  async "run: --wait-tree"(subject) {
    expect((await subject.run([...getppid, "--wait-tree"], ["orphan"])).total).toBe(100);
  },

  "run: 32-bit calls": {
    architecture: "x64",
    async check(subject) {
      const report = await subject.run([...getppid, "-e", "syscall:semget"], ["compat", "hundred"]);
      expect(counts(report)).toEqual({ "syscall:getppid": 106 });
    },
  },

  async "run: a number without a name"(subject) {
    expect(counts(await subject.run(["-e", "syscall:unknown"], ["unknown"]))).toEqual({ "syscall:unknown": 2 });
  },

  async "run: a filter on integers"(subject) {
    for (const filter of [
      "fd == 101 && count > 100 || !(count & 0x1ffe)",
      "fd + 1 == 102 && count / 101 >= 1 || !(count >> 1 & 0xfff)",
    ])
      expect((await subject.run([...writes, "--filter", filter], ["writes"])).total).toBe(13);
  },

  async "run: a filter on contexts"(subject) {
    const filter = 'comm == "sec*" && prio == 139 && nice == 19 && vtid == vpid';
    expect((await subject.run([...getppid, "--filter", filter], ["names"])).total).toBe(7);
  },

  async "run: a filter on a string argument"(subject) {
    const report = await subject.run(["-e", "syscall:openat", "--filter", 'filename == "/missing/*"'], ["opens"]);
    expect(report.total).toBe(4);
  },

  async "run: a filter on the return value"(subject) {
    // The second becomes dozens of upper bounds, which LTTng's own <= cannot take.
    for (const filter of ["ret < 0", 'name(errno) == "ENO*"'])
      expect((await subject.run(["-e", "syscall-exit:openat", "--filter", filter], ["opens"])).total).toBe(6);
  },

  async "run: a filter on a string that cannot be read"(subject) {
    const flags = ["-e", "syscall:chdir", "--filter", 'filename != "/missing"'];
    expect((await subject.run(flags, ["strings"], { inexact: ["unreadable"] })).total).toBe(1);
  },

  async "run: keys from arguments at the exit"(subject) {
    const flags = ["-e", "syscall-exit:open*", "--filter", "ret < 0", "--by", "filename,errno"];
    expect(counts(await subject.run(flags, ["opens"]))).toEqual({
      "/missing/a,ENOENT": 3,
      "/dev/null/b,ENOTDIR": 2,
      "/missing/\\xff,ENOENT": 1,
    });
  },

  async "run: keys from unreadable and long strings"(subject) {
    const { rows } = await subject.run(["-e", "syscall:chdir", "--by", "filename"], ["strings"], {
      notes: ["values_unknown"],
    });
    expect(new Set(rows.map(({ key }) => key.filename))).toEqual(new Set([null, "/missing", `${"x".repeat(255)}\\…`]));
  },

  async "run: keys from contexts"(subject) {
    const report = await subject.run([...getppid, "--by", "comm,uid,cpu,pid == tid"], ["pinned", "names"]);
    const rest = `${subject.box.identity.uid ?? process.getuid()},${firstAllowedCpu()},1`;
    expect(counts(report)).toEqual({ [`known,${rest}`]: 100, [`first,${rest}`]: 5, [`second,${rest}`]: 7 });
  },

  async "run: interrupted calls"(subject) {
    const flags = ["-e", "syscall-exit:rt_sigsuspend", "-e", "syscall-exit:rt_sigreturn", "--by", "event,errno"];
    expect(counts(await subject.run(flags, ["signals"]))).toEqual({
      "syscall-exit:rt_sigsuspend,ERESTARTNOHAND": 4,
      "syscall-exit:rt_sigreturn,EINTR": 4,
    });
  },

  async "run: a sum"(subject) {
    expect((await subject.run([...writes, "--sum", "count"], ["writes"])).total).toBe(12_798);
  },

  async "run: more keys than --max-keys"(subject) {
    const report = await subject.run([...writes, "--by", "log2(count)", "--max-keys", 2], ["writes"], {
      inexact: ["dropped"],
    });
    expect(counts(report)).toEqual({ 0: 10, 6: 5 });
    expect(report.dropped).toBe(3);
  },
};
