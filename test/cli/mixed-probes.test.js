import { expect } from "vitest";
import { kernelTest } from "../support/index.js";

const mix = ["-e", "syscall:write", "-e", "perf:page-faults"];
const dd = ["--", "dd", "if=/dev/zero", "of=/dev/null", "count=50", "status=none"];
const counts = ({ rows }) => Object.fromEntries(rows.map(({ key, value }) => [key.event, value]));
const codes = ({ caveats }) => caveats.map(({ code }) => code);

kernelTest("perf: probes count beside those of bpf and ptrace, which says what it adds to them", async (box) => {
  const [alone, bpf, ptrace, disturbed] = await Promise.all(
    [
      ["-e", "perf:page-faults"],
      [
        ...mix,
        "-e",
        "syscall:fsync",
        "-e",
        "perf:emulation-faults",
        "--zeros",
        "--repeat",
        "2",
        "--max",
        "perf:page-faults=5000",
      ],
      [...mix, "--backend", "ptrace"],
      [...mix, "-e", "perf:cs", "-e", "perf:task-clock", "--backend", "ptrace"],
    ].map((flags) => box.json(["run", ...flags, ...dd])),
  );
  expect(bpf).toMatchObject({ backend: "bpf", exact: true, caveats: [] });
  expect(counts(bpf)).toMatchObject({ "syscall:write": 50, "syscall:fsync": 0, "perf:emulation-faults": 0 });
  expect(ptrace).toMatchObject({ backend: "ptrace", exact: true, caveats: [] });
  for (const result of [bpf, ptrace])
    expect(Math.abs(counts(result)["perf:page-faults"] - alone.total)).toBeLessThan(alone.total / 4);
  expect([disturbed.exact, codes(disturbed)]).toEqual([false, ["workload_altered", "probes_included"]]);
});

kernelTest("a key that both back ends count under has one row", async (box) => {
  const { rows, total } = await box.json(["run", ...mix, "--by", "cpu", ...dd]);
  expect(new Set(rows.map(({ key }) => key.cpu)).size).toBe(rows.length);
  expect(total).toBeGreaterThan(50);
});

kernelTest("stat takes a mix", async (box) => {
  const { pid } = box.spawn("cat");
  const result = await box.json(["stat", ...mix, "--zeros", "--pid", pid, "--duration", "1ms"]);
  expect(Object.keys(counts(result)).sort()).toEqual(["perf:page-faults", "syscall:write"]);
});

kernelTest("a mix refuses what perf events cannot serve", async (box) => {
  const flags = [
    ["--by", "comm"],
    ["--filter", "fd == 1"],
    ["--sum", "count"],
    ["--stats", "count"],
  ];
  for (const error of await Promise.all(flags.map((one) => box.error(["run", ...mix, ...one, ...dd])))) {
    expect(error).toMatchObject({
      status: 125,
      hint: expect.stringContaining("count perf:page-faults in a command of its own"),
    });
  }
});
