import { expect } from "vitest";
import { call, puppet } from "../../kernel/puppet.js";
import { jsonLines, kernelTest } from "../../support/index.js";
import { caveatsOf, getpgid, look, startFamily } from "../../targets/support.js";
import { inGuest, lttng, usuallyOn } from "./support.js";

usuallyOn("2.16", kernelTest)("stat and record cover the processes that a tree has", inGuest, async (box) => {
  const { pid, go } = await startFamily(box, "workers", 3);
  const stat = await look(box, ["stat", ...lttng, ...getpgid, "--tree", pid]);
  const record = box.start(["record", ...getpgid, "--tree", pid, "-o", "trace"]);
  await new Promise((resolve) => record.stderr.once("data", resolve));
  expect((await box.error(["stat", ...lttng, "--comm", "family"])).code).toBe("UNSUPPORTED");
  await go();
  const [result] = await stat.ended();
  expect([result.total, result.exact, caveatsOf(result).at(-1)]).toEqual([300, true, "target_gone"]);
  expect((await record.done).status).toBe(0);
  expect((await box.sh("babeltrace2 trace | grep -c getpgid")).stdout).toBe("300\n");
});

usuallyOn("2.13", kernelTest)("trace streams a command's hits with their fields", inGuest, async (box) => {
  const flags = ["trace", ...lttng, "-e", "syscall:close", "--filter", "fd == 99", "--json"];
  const lines = jsonLines((await box.ok([...flags, "--", puppet(), call(2, "close", 99)])).stdout);
  const captures = { pid: expect.any(Number), comm: "puppet", event: "syscall:close", fd: 99 };
  expect(lines).toMatchObject([{ captures }, { captures }, { hits: 2, delivered: 2, exact: true }]);
});
