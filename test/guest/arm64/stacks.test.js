/** A leaf's caller, and any function's at its first instruction, is in the link register alone. */
import { expect } from "vitest";
import { kernelTest, workload } from "../../support/index.js";

const withoutTables = () => workload("leaves", { flags: ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"] });

for (const backend of ["bpf", "ptrace"]) {
  kernelTest(`${backend} finds each caller once in code without tables`, { guest: true }, async (box) => {
    const program = withoutTables();
    const probes = ["-e", `uprobe:${program}:leaf`, "-e", `uprobe:${program}:outer`, "-e", "syscall:getppid"];
    const { rows, caveats } = await box.json(["run", "--backend", backend, ...probes, "--by", "ustack", "--", program]);
    const found = rows.map(({ key, value }) => `${key.ustack.join(" ").replace(/\[libc\S*/, "[libc]")}: ${value}`);
    const wanted = ["getppid outer", "leaf outer", "outer"];
    expect(found.sort()).toEqual(wanted.map((inner) => `${inner} main [libc] __libc_start_main _start: 3`));
    expect(caveats).toEqual([]);
  });
}

kernelTest("a profile has a leaf's caller, with tables and without", { guest: true }, async (box) => {
  const script = `cp ${workload("leaves")} tabled && cp ${withoutTables()} bare`;
  expect((await box.sh(script)).status).toBe(0);
  const command = ["sh", "-c", "./tabled 10000000; ./bare 10000000"];
  await box.ok(["tprof", "monitor", "-g", "-e", "cpu-clock:u", "-F", 200, "--", ...command]);
  const { stdout } = await box.ok(["tprof", "analyze", "--format", "folded", "tprof.out"]);
  expect(stdout.match(/^.*;leaf(?= )/gm).sort()).toEqual(
    ["bare", "tabled"].map((name) => `${name};_start;__libc_start_main;[libc.so.6];main;outer;leaf`),
  );
});
