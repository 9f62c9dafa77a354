import { ustTest } from "../ust/support.js";
import { crowdTests } from "./crowd.js";
import { cycleTests } from "./cycles.js";
import { killSweepTests } from "./kill-sweep.js";

const ust = {
  backend: "ust",
  test: ustTest,
  hasNotifiers: true,
  async target(box) {
    const { pid, ask } = await box.app("2.13");
    return { rule: ["-e", "ust:myapp:request_start", "--pid", pid], hit: (n) => ask(`fire ${n}`) };
  },
};

killSweepTests(ust, { stride: 3 });
crowdTests(ust, { size: 8 });
cycleTests(ust, { cycles: 200 });
