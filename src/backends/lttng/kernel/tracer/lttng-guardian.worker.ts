/** Runs when a hitctl process has ended without disabling its system call notifiers: crash-guard.ts says why. */
import { requests } from "../../../../abi/lttng/requests.ts";
import { takeStored } from "../../../../sys/ipc/descriptor-store.ts";
import { ioctl } from "../../../../sys/portable.ts";
import { openLoadedTracer } from "./tracer.ts";

const STORE_FD = 3;

for (const fd of takeStored(STORE_FD)) ioctl(fd, requests.DISABLE.number);
openLoadedTracer().quiesce();
