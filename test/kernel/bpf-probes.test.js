import { copyFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { isGuest, kernelTest, workload } from "../support/index.js";
import { call, caveatsOf, puppet, string, valuesOf } from "./puppet.js";

/** A copy of its own, because a uprobe is set in every process that maps the file. */
function runProbed(box, flags, options) {
  copyFileSync(workload("probed"), box.path("app"));
  return box.json(["run", ...flags, "--", "./app"], options);
}

kernelTest("tracepoints count with and without their fields", async (box) => {
  const orders = ["--", puppet(), `fork name ${string("one")}`, `fork name ${string("two")}`, `name ${string("two")}`];
  const raw = await box.json(["run", "-e", "tracepoint:sched:sched_process_[f]ork", "--", "true"]).catch(String);
  expect(raw).toMatch(/NO_SUCH_PROBE.*sched_process_fork/);
  const counted = await box.json([
    "run",
    "-e",
    "tracepoint:*:sched_process_f?rk",
    "-e",
    "tracepoint:task:task_rename",
    ...orders,
  ]);
  expect(valuesOf(counted)).toEqual({ "tracepoint:sched:sched_process_fork": 2, "tracepoint:task:task_rename": 3 });
  const keyed = await box.json(["run", "-e", "tracepoint:task:task_rename", "--by", "oldcomm,newcomm", ...orders]);
  expect(valuesOf(keyed)).toEqual({ "puppet,one": 1, "puppet,two": 2 });
});

kernelTest("a tracepoint's dynamic strings and signed fields are read", async (box) => {
  const exec = ["-e", "tracepoint:sched:sched_process_exec", "--filter", 'filename == "*true" && args.pid == pid'];
  expect(
    valuesOf(await box.json(["run", ...exec, "--by", "filename", "--", "sh", "-c", "/bin/true; /bin/false; :"])),
  ).toEqual({
    "/bin/true": 1,
  });
  const closes = [
    "-e",
    "tracepoint:syscalls:sys_exit_close",
    "--by",
    "ret,errno",
    "--",
    puppet(),
    call(4, "close", 99),
  ];
  expect(valuesOf(await box.json(["run", ...closes]))).toEqual({ "-9,EBADF": 4 });
});

for (const disabled of isGuest ? [""] : ["", "uprobe-multi"]) {
  const options = { env: { HITCTL_BPF_DISABLE: disabled } };
  const how = disabled ? "one link each" : "as the kernel allows";

  kernelTest(`uprobes count by C++ name, with arguments (${how})`, async (box) => {
    const result = await runProbed(box, ["-e", "uprobe:./app:db::*", "-e", "uprobe:./app:db::get"], options);
    expect(Object.values(valuesOf(result))).toEqual([30, 4]);
    expect(
      valuesOf(await runProbed(box, ["-e", "uprobe:./app:db::put", "--by", "str(arg0)", "--sum", "arg1"], options)),
    ).toEqual({
      users: 400,
    });
  });

  kernelTest(`uretprobes give the result (${how})`, async (box) => {
    const result = await runProbed(box, ["-e", "uretprobe:./app:db::get", "--by", "i32(ret)"], options);
    expect(valuesOf(result)).toEqual({ "-1": 10, 3: 20 });
    expect([result.exact, caveatsOf(result)]).toEqual([true, []]);
  });

  kernelTest(`USDT markers raise their semaphore and give their arguments (${how})`, async (box) => {
    const result = await runProbed(box, ["-e", "usdt:./app:shop:sale", "--by", "arg0,arg1,arg2"], options);
    expect(valuesOf(result)).toEqual({ "42,-3,-7": 5 });
  });

  kernelTest(`an instruction that takes no probe is never a silent 0 (${how})`, async (box) => {
    const globbed = await runProbed(box, ["-e", "uprobe:./app:odd_*"], options);
    expect([valuesOf(globbed), caveatsOf(globbed)]).toEqual([{ "uprobe:./app:odd_plain": 1 }, ["probes_left_out"]]);
    const named = await box.error(["run", "-e", "uprobe:./app:odd_locked", "--", "./app"], options);
    expect(named).toMatchObject({ status: 125, code: "KERNEL_REFUSED" });
  });
}

if (!isGuest) {
  kernelTest("2,000 functions attach under ulimit -n 256, or are refused with the limit", async (box) => {
    const names = Array.from({ length: 2000 }, (_, i) => `many_${i}`);
    const functions = names.map((name) => `void ${name}(void) {}`).join("\n");
    writeFileSync(box.path("many.c"), `${functions}\nint main(void) { ${names.map((name) => `${name}();`).join("")} }`);
    const count = "ulimit -n 256; hitctl run --json -e 'uprobe:./many:many_*' -- ./many";
    const { total, rows, exact } = JSON.parse((await box.sh(`cc -o many many.c; ${count}`)).stdout);
    expect([total, rows.length, exact]).toEqual([2000, 2000, true]);
    const refused = await box.sh(count, { env: { HITCTL_BPF_DISABLE: "uprobe-multi" } });
    expect([refused.status, refused.stdout]).toEqual([125, ""]);
    expect(refused.stderr).toMatch(/LIMIT_EXCEEDED.*2000 probes.*limit of 256 open files/);
  });
}

kernelTest("a filter on the sign of a register of unknown type gets a notice", async (box) => {
  copyFileSync(workload("probed"), box.path("app"));
  const count = (filter) => box.sh(`hitctl run -e uretprobe:./app:db::get --filter '${filter}' -- ./app`);
  expect((await count("ret < 0")).stderr).toContain("write i32(ret)");
  expect((await count("i32(ret) < 0")).stderr).not.toContain("write i32(ret)");
});
