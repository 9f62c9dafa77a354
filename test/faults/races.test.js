import { expect } from "vitest";
import { bundled } from "../support/bundle.js";
import { kernelTest } from "../support/index.js";

const PROCESSES = 200;

kernelTest("two observers that are the first to mark a process, at the same moment, both succeed", async (box) => {
  const script = await bundled(box, "faults/markers.js");
  const pids = Array.from({ length: PROCESSES }, () => box.spawn("sleep", [1000], { stdio: "ignore" }).pid);
  const result = await box.spawn(process.execPath, [script, ...pids]).done;
  expect(result).toMatchObject({ status: 0, stderr: "", stdout: `${PROCESSES}\n`.repeat(2) });
});
