import { isGuest, isThorough } from "../support/index.js";
import { conformanceSuite } from "./suite.js";

const lttngVersion = process.env.HITCTL_TEST_LTTNG;

if (lttngVersion) conformanceSuite("lttng", { version: lttngVersion });
else conformanceSuite("bpf", { onlyGuestCases: isGuest && !isThorough });

// Under emulation every process costs seconds, and the guest's kernel adds nothing to what ptrace shows on the host.
if (!isGuest) conformanceSuite("ptrace", { unprivileged: true });
