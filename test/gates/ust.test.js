import { expect } from "vitest";
import { program, ustTest } from "../ust/support.js";

ustTest("a limit on an LTTng-UST tracepoint that the program lacks is an error", async (box) => {
  const command = (limit) => ["run", "-e", "ust:myapp:*", "--max", limit, "--", program("myapp", "2.13"), "fire 10"];
  expect(await box.json(command("ust:myapp:request_*=20"))).toMatchObject({
    total: 40,
    gate: { limits: [{ value: 20 }] },
  });
  expect((await box.json(command("ust:myapp:never=0"))).gate.passed).toBe(true);
  expect(await box.error(command("ust:myapp:tock=20"))).toMatchObject({ status: 125, code: "NO_SUCH_PROBE" });
});
