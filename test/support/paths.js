import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** This and `nodePath` are copies where an ordinary user cannot reach the originals; see global-setup.js. */
export const checkout = process.env.HITCTL_TEST_CHECKOUT ?? fileURLToPath(new URL("../..", import.meta.url));
export const nodePath = process.env.HITCTL_TEST_NODE ?? process.execPath;
export const hitctlPath = join(checkout, "bin/hitctl");
export const isGuest = process.env.HITCTL_TEST_GUEST === "1";
/** Runs what is too slow for every change; docs/internals/testing.md lists it. */
export const isThorough = Boolean(process.env.HITCTL_TEST_THOROUGH);
export const isRoot = process.getuid() === 0;
export const NOBODY = 65534;
