/** Real programs, counted by the ptrace back end and by the kernel. */
import { copyFileSync, writeFileSync } from "node:fs";
import { getPriority } from "node:os";
import { expect } from "vitest";
import { counts } from "../conformance/subject.js";
import { codesOf, shell } from "../probes/support.js";
import { cliTest, hitctlPath, kernelTest, NOBODY, nodePath, sandbox } from "../support/index.js";
import {
  goEnvironment,
  install,
  installJava,
  probes,
  PTRACE,
  readReport,
  source,
  traced,
  unprivileged,
} from "./support.js";

const PYTHON = "/usr/bin/python3";
const INJECTED = "0x686974000";
const FILES = "mkdir tree && cd tree && mkdir $(seq 40) && for d in *; do seq $d 500 | split -l 50 - $d/; done";

const QUERIES = `
  create table t(id integer primary key, name text, score real);
  with recursive n(i) as (select 1 union all select i + 1 from n where i < 500)
    insert into t select i, printf('name %d', i * 7919 % 101), i / 3.0 from n;
  create index by_name on t(name);
  update t set score = score * 2 where id % 3 = 0;
  delete from t where id % 7 = 0;
  select name, count(*), round(avg(score), 2) from t group by name order by 3 desc limit 5;
  select json_group_array(id), sum(rank) from (select id, rank() over (order by score) rank from t where name like '%99');`;

/** For each program: a script that prepares its directory, and its command or a function that gives it. */
const programs = {
  find: [FILES, ["find", "tree", "-size", "+0"]],
  git: [`${FILES} && git init -q && git add .`, ["git", "-C", "tree", "status", "--short"]],
  dd: ["", ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=5000"]],
  tar: [FILES, ["tar", "cf", "tree.tar", "tree"]],
  sort: ["seq 200000 > numbers", ["sort", "--parallel=2", "-r", "-o", "sorted", "numbers"]],
  busybox: [FILES, ["busybox", "grep", "-rc", "7", "tree"]],
  perl: ["", ["perl", "-e", "$| = 1; print $_, -s '.' for 1 .. 500; fork or exit; wait"]],
  jq: ["seq 500 > numbers", ["jq", "--unbuffered", ". * 2", "numbers"]],
  sqlite3: ["", ["sqlite3", "db", `pragma synchronous = off; ${QUERIES}`]],
  python3: ["", [PYTHON, "-I", "-c", "import argparse, asyncio, decimal, json, unittest"]],
  node: ["", [nodePath, "-e", "(async () => { for (let i = 0; i < 300; i++) await fs.promises.stat('.'); })()"]],
  gofmt: [`for n in $(seq 100); do cp '${source("goroutines.go")}' $n.go; done`, ["gofmt", "-l", "."]],
  make: ["for n in a b c; do echo 'int main(void) {}' > $n.c; done", ["make", "-j2", "a", "b", "c"]],
  java: ["", installJava],
};

let cachedProbes;

/** The flags for every system call whose `arg5` is a number, which leaves out only fanotify_mark. */
async function everyCall(box) {
  cachedProbes ??= (await box.json(["list", "syscall:*"])).probes.map(({ name }) => name);
  return probes(...cachedProbes.filter((name) => name !== "syscall:fanotify_mark"));
}

for (const [name, [preparation, words]] of Object.entries(programs)) {
  const options = { programs: [name, "setpriv"] };
  kernelTest(`${name}: ptrace and bpf count the same system calls in one run`, options, async (box) => {
    const user = sandbox({ ...unprivileged, env: { HOME: "/nonexistent" } });
    await shell(user, preparation);
    const command = Array.isArray(words) ? words : await words(user);

    // Its nice value sets the workload apart from the inner hitctl, from the call that sets it on.
    const nice = getPriority() + 1;
    install(user, "reniced", { as: "reniced", flags: [`-DNICE=${nice}`] });
    const outer = ["run", "--backend", "bpf", "--json", "-o", box.path("report.json"), ...(await everyCall(box))];
    await box.ok(
      [
        ...[...outer, "--filter", `nice == ${nice} && arg5 != ${INJECTED}`, "--"],
        ...["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"],
        ...["env", `HITCTL_STATE_DIR=${user.stateDir}`, `HOME=${user.dir}`],
        ...[hitctlPath, ...PTRACE, "--wait-tree", "--json", "-o", "report.json", "--"],
        ...["./reniced", "/usr/bin/env", ...command],
      ],
      { cwd: user.dir },
    );

    const [byKernel, byTracer] = [readReport(box), readReport(user)];
    const expected = counts(byKernel);
    expected["syscall:setpriority"] = (expected["syscall:setpriority"] ?? 0) + 1;
    expect(counts(byTracer)).toEqual(expected);
    expect(byTracer).toMatchObject({ exact: true, caveats: [] });
    expect(byKernel.total).toBeGreaterThan(200);
  });
}

kernelTest(
  "every function of libsqlite3 has the count of the kernel's uprobe",
  { programs: ["sqlite3"] },
  async (box) => {
    // Each side has a copy of its own, so that no kernel probe is on the code that gets patched.
    const user = sandbox(unprivileged);
    const count = async (side, backend) => {
      await shell(side, "cp $(ldd $(command -v sqlite3) | grep -o '/[^ ]*libsqlite3[^ ]*') libsqlite3.so.0");
      writeFileSync(side.path("init"), "");
      const flags = ["--backend", backend, "--json", "-o", "report.json", ...probes("uprobe:./libsqlite3.so.0:*")];
      const command = ["env", "LD_LIBRARY_PATH=.", "sqlite3", "-init", "init", ":memory:", QUERIES];
      const { stdout } = await side.ok(["run", ...flags, "--", ...command]);
      const report = readReport(side);
      return { stdout, counts: counts(report), caveats: codesOf(report) };
    };
    const byKernel = await count(box, "bpf");
    expect(Object.keys(byKernel.counts).length).toBeGreaterThan(400);
    expect(await count(user, "ptrace")).toEqual(byKernel);
  },
);

/** Runs ./app alone, and with all its functions and system calls counted. It must succeed and print the same. */
async function withAllPatched(box, args, comparable = (text) => text) {
  const alone = await box.spawn("./app", args, { input: "" }).done;
  expect(alone.status, alone.stdout + alone.stderr).toBe(0);
  const result = await traced(box, ["--wait-tree", ...probes("uprobe:./app:*", "syscall:*")], ["./app", ...args]);
  expect([result.status, comparable(result.stdout)], result.stderr).toEqual([0, comparable(alone.stdout)]);
  expect(Object.keys(result.counts).length).toBeGreaterThan(400);
  return result;
}

cliTest(
  "Python passes its library's doctests with every function patched",
  { ...unprivileged, programs: ["python3"] },
  async (box) => {
    copyFileSync(PYTHON, box.path("app"));
    const script = `
import collections, difflib, doctest, json, pickletools, statistics, sys
for module in collections, difflib, json, pickletools, statistics:
    failed, attempted = doctest.testmod(module)
    print(module.__name__, attempted)
    if failed or not attempted: sys.exit(1)`;
    const { stdout } = await withAllPatched(box, ["-IS", "-c", script]);
    expect(stdout).toMatch(/^statistics \d+$/m);
  },
);

cliTest(
  "Go passes the tests of a package with every function patched",
  { ...unprivileged, programs: ["go"] },
  async (box) => {
    await shell(box, "go test -vet=off -c -o app text/tabwriter", { env: goEnvironment(box) });
    const { stdout, counts } = await withAllPatched(box, ["-test.v"], (text) => text.replaceAll(/ \([\d.]+s\)/g, ""));
    expect(counts["uprobe:./app:testing.tRunner"]).toBe(stdout.match(/^--- PASS: Test/gm).length + 1);
  },
);
