import { crowdTests } from "../../faults/crowd.js";
import { cycleTests } from "../../faults/cycles.js";
import { killSweepTests } from "../../faults/kill-sweep.js";
import { lttng } from "../../faults/subjects.js";

killSweepTests(lttng);
cycleTests(lttng);
crowdTests(lttng);
