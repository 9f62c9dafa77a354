import { isGuest, isThorough } from "../support/index.js";
import { conformanceSuite } from "./suite.js";

const lttngVersion = process.env.HITCTL_TEST_LTTNG;
/** The host has run most cases on this architecture. */
const isLikeHost = isGuest && process.arch === "x64";

/** Both tracer versions get the same bytecode and refusals for these, so a usual run shares them out. */
const usuallyOnlyOn = {
  2.13: /^run: (a filter on (integers|a string argument|the return value)|interrupted)/,
  2.16: /^run: (keys from|a sum|more keys)|^counter: a histogram/,
};
const leftOut = isThorough ? undefined : usuallyOnlyOn[lttngVersion === "2.13" ? "2.16" : "2.13"];

if (lttngVersion) conformanceSuite("lttng", { version: lttngVersion, leftOut });
else conformanceSuite("bpf", { onlyGuestCases: isLikeHost && !isThorough });

// Under emulation every process costs seconds, and another kernel alone adds nothing to what ptrace shows on the host.
if (!isLikeHost) conformanceSuite("ptrace", { unprivileged: true });
