import { copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { onTestFinished } from "vitest";
import { isThorough, workload } from "../../support/index.js";

export { counts } from "../../conformance/subject.js";

export const version = process.env.HITCTL_TEST_LTTNG;
export const lttng = ["--backend", "lttng"];
export const inGuest = { guest: true };
/** `usuallyOn(version, test)(...)`: a usual run has time for this test under one tracer version only. */
export const usuallyOn = (usual, test) => (isThorough || version === usual ? test : () => {});
export const dd = (count) => `dd if=/dev/zero of=/dev/null bs=1 count=${count} status=none`;

/** A copy of a workload that takes uprobes: LTTng cannot probe a file on overlayfs, which the guest's root is. */
export function probeable(name) {
  const directory = mkdtempSync("/dev/shm/hitctl-");
  onTestFinished(() => rmSync(directory, { recursive: true }));
  copyFileSync(workload(name), `${directory}/${name}`);
  return `${directory}/${name}`;
}
