import { expect } from "vitest";
import { isRoot } from "../support/index.js";
import { counts, fired, program, ustTest } from "./support.js";

ustTest("run counts ust: and perf: probes of another user's command, under a time limit", async (box, context) => {
  if (!isRoot) context.skip("needs root");
  const flags = ["--user", "nobody", "--timeout", "1h", "-e", "ust:myapp:*", "-e", "perf:page-faults"];
  const result = await box.json(["run", ...flags, "--", program("myapp", "2.13"), "fire 7"]);
  expect(result).toMatchObject({ backend: "ust", exact: true });
  expect(counts(result)).toEqual({ ...fired(7), "perf:page-faults": expect.any(Number) });
});
