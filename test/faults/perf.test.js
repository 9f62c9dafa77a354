import { crowdTests } from "./crowd.js";
import { cycleTests } from "./cycles.js";
import { killSweepTests } from "./kill-sweep.js";
import { perf } from "./subjects.js";

killSweepTests(perf, { stride: 2 });
crowdTests(perf);
cycleTests(perf);
