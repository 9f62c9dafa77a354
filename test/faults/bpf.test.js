import { crowdTests } from "./crowd.js";
import { cycleTests } from "./cycles.js";
import { killSweepTests } from "./kill-sweep.js";
import { bpf } from "./subjects.js";

killSweepTests(bpf);
crowdTests(bpf);
cycleTests(bpf);
